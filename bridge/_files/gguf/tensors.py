"""Makes the entries of one file. Quantized blocks become float32, by the package's own arithmetic."""

from functools import cache, partial
from typing import Any

import gguf
import numpy
from numpy.typing import NDArray

from bridge._files.access import File, Span, check_ranges
from bridge._files.entries import Computed, Contents, Stored
from bridge._files.gguf.headers import Described, Header
from bridge._files.reporting import naming, quoted
from bridge._files.views import reach_in
from bridge.core.dtype import dtype
from bridge.core.errors import FormatError

_KINDS = {int(kind): kind for kind in gguf.GGMLQuantizationType}
_FLOAT32 = dtype("float32")
_PLAIN = {
    "F16": dtype("float16"),
    "BF16": dtype("bfloat16"),
    "F32": _FLOAT32,
    "F64": dtype("float64"),
    **{f"I{bits}": dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
}
# Where a block has 16-bit numbers, for the types that llama.cpp converts to big-endian order.
_HALVES = {"Q4_0": (0,), "Q8_0": (0,), "Q4_K": (0, 2), "Q6_K": (208,), "MXFP4": (), "NVFP4": ()}


@cache
def _can_dequantize(kind: Any) -> bool:
    try:
        gguf.dequantize(numpy.zeros(gguf.GGML_QUANT_SIZES[kind][1], "u1"), kind)
    except NotImplementedError:
        return False
    return True


def _dequantized(
    span: Span,
    kind: Any,
    shape: tuple[int, ...],
    halves: tuple[int, ...],
    start: int = 0,
    stop: int | None = None,
) -> NDArray[Any]:
    """The rows from `start` to `stop`, or everything."""
    if stop is None:
        data = span.read()
    else:
        row_bytes = span.nbytes // shape[0]
        data, shape = span.read(start * row_bytes, (stop - start) * row_bytes), (stop - start, *shape[1:])
    blocks = numpy.frombuffer(data, "u1").reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])
    if halves:
        blocks = blocks.copy()
        for at in halves:
            blocks[:, [at, at + 1]] = blocks[:, [at + 1, at]]
    with numpy.errstate(all="ignore"):
        return numpy.reshape(gguf.dequantize(blocks.reshape(*shape[:-1], -1), kind), shape)


def _entry(file: File, tensor: Described, big_endian: bool) -> tuple[Stored | Computed | str, int]:
    """The entry or why there is none, and its bytes in the file."""
    kind, shape = _KINDS.get(tensor.kind), tensor.shape
    if kind is None:
        return f"the installed package gguf does not know its type, number {tensor.kind}", 0
    count = reach_in(1 << 62, _FLOAT32, shape, None, 0)[0] // 4
    block_length, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    if (shape[-1] if shape else 1) % block_length:
        raise FormatError(f"The rows of its shape {shape} are not whole blocks of {kind.name}.")
    span = file.span(tensor.offset if count else 0, count // block_length * block_bytes)
    if kind.name in _PLAIN:
        return Stored(span, _PLAIN[kind.name], shape, big_endian=big_endian), span.nbytes
    if not _can_dequantize(kind):
        return f"the installed package gguf cannot dequantize {kind.name}", span.nbytes
    if big_endian and kind.name not in _HALVES:
        return f"{kind.name} has no agreed big-endian form", span.nbytes
    compute = partial(_dequantized, span, kind, shape, _HALVES[kind.name] if big_endian else ())
    return Computed(_FLOAT32, shape, compute, by_rows=len(shape) > 1), span.nbytes


def add_tensors(file: File, header: Header, contents: Contents) -> None:
    ranges = []
    for tensor in header.tensors:
        if tensor.name in contents.entries or tensor.name in contents.refused:
            raise FormatError(f"Two tensors are called {quoted(tensor.name)}.")
        with naming(file.path, tensor.name):
            entry, nbytes = _entry(file, tensor, header.big_endian)
        if isinstance(entry, str):
            contents.refused[tensor.name] = entry
        else:
            contents.entries[tensor.name] = entry
        if nbytes:
            ranges.append((tensor.offset, tensor.offset + nbytes, tensor.name))
    check_ranges(ranges, file.size)
