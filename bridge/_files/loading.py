"""`load`: reads every entry of a model, and each storage only once."""

import os
from collections import defaultdict
from typing import Any

import numpy

from bridge._files.access import File, Span
from bridge._files.entries import BYTE, Stored, has_checksum
from bridge._files.models import Model, collector_paused
from bridge._files.reporting import naming, warn
from bridge._files.views import view_in
from bridge.core.batch import Copy, plan_copy, run_copies
from bridge.core.device import Device
from bridge.core.dtype import DType
from bridge.core.tensor import Tensor
from bridge.core.wrap import wrap

_WIDEST_ELEMENT = 16


def _bytes_under(views: list[Stored]) -> Stored:
    """One flat tensor that covers views of one storage, and keeps each of them aligned for its type."""
    first = views[0]
    start, end = min(view.start for view in views), max(view.end for view in views)
    if has_checksum(first):
        start, end = 0, first.storage.nbytes
    elif any(view.dtype != first.dtype for view in views):
        start -= start % _WIDEST_ELEMENT
    element = first.dtype if first.big_endian else BYTE
    return Stored(first.storage, element, [(end - start) * 8 // element.bits], None, start, first.big_endian)


class _Reader:
    """Plans every read first, so that they run as one batch."""

    def __init__(self, model: Model, mmap: bool, device: Device) -> None:
        self._file, self._device = model.file, device
        self._maps = mmap and device == Device("cpu")
        self._mappings: dict[File, Tensor] = {}
        self.copies: list[Copy] = []

    def copy_of(self, source: Tensor) -> Tensor:
        self.copies.append(copy := plan_copy(source, source.dtype, self._device))
        return copy.destination

    def in_memory(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.device == self._device else self.copy_of(tensor)

    def _mapped(self, span: Span, name: str) -> Tensor:
        if span.file not in self._mappings:
            self._mappings[span.file] = wrap(span.file.map(), BYTE, span.file.size)
        memory = view_in(self._mappings[span.file], BYTE, (span.nbytes,), None, span.offset, False)
        if span.checksum is not None:
            with naming(span.file.path, name):
                span.check(memoryview(memory))
        return memory

    def views_of(self, views: dict[str, Stored]) -> dict[str, Tensor]:
        """They have one storage, which they share in the result too."""
        name, first = next(iter(views.items()))
        storage = first.storage
        if self._maps and type(storage) is Span and not first.big_endian:
            memory, start = self._mapped(storage, name), 0
        elif len(views) == 1 and first.is_dense_alone():
            return {name: self.copy_of(first.pending(self._file, name))}
        else:
            whole = _bytes_under(list(views.values()))
            memory, start = self.copy_of(whole.pending(self._file, name)), whole.offset
        return {name: view.view_in(memory, start) for name, view in views.items()}


def _planned(model: Model, reader: _Reader) -> dict[str, Any]:
    values: dict[str, Any] = dict(model.contents.entries)
    by_storage: dict[tuple[object, tuple[DType, int] | None], dict[str, Stored]] = defaultdict(dict)
    computed: dict[object, Tensor] = {}
    for name, entry in model.contents.entries.items():
        if isinstance(entry, Tensor):
            values[name] = reader.in_memory(entry)
        elif isinstance(entry, Stored) and entry.nbytes:
            # Bytes can be swapped for only one width, at only one set of boundaries.
            swap = (entry.dtype, entry.offset % (entry.dtype.bits // 8)) if entry.big_endian else None
            by_storage[entry.storage, swap][name] = entry
        elif not isinstance(entry, numpy.ndarray):
            if entry not in computed:  # Tied weights are one entry under several names.
                computed[entry] = reader.copy_of(entry.pending(model.file, name))
            values[name] = computed[entry]
    for views in by_storage.values():
        values.update(reader.views_of(views))
    return values


def read_entries(model: Model, mmap: bool, device: object = None) -> dict[str, Any]:
    reader = _Reader(model, mmap, Device("cpu" if device is None else device))
    with collector_paused():
        values = _planned(model, reader)
    run_copies(reader.copies)
    return values


def load(
    path: str | os.PathLike[str], /, *, verify: bool = True, mmap: bool = False, device: object = None
) -> dict[str, Any]:
    """Read a saved model's weights, without the framework that saved them.

    Parameters
    ----------
    path : str or path-like
        A file of safetensors, PyTorch, NumPy, ONNX, Keras, GGUF or TensorFlow, the index of a sharded set,
        a TensorFlow checkpoint's prefix, or a folder that holds one model.
    verify : bool
        Whether to check the checksums of a TensorFlow checkpoint, an npz file or a PyTorch file.
    mmap : bool
        Map the file copy-on-write where its format allows, so that a weight is read when it is first used.
        You promise that nothing will overwrite or shorten the file while the tensors live.
    device
        Where the tensors are to be, such as "cuda:0". The default is the CPU.

    Returns
    -------
    dict
        The weights by name. Each is a Tensor in aligned memory of its own, except that strings are NumPy
        arrays. Tensors that share memory in the file share it here too.

    Raises
    ------
    FormatError
        If the file is truncated, corrupt or in another format, or if a file that it needs is missing.
    OSError
        If `path` does not exist or cannot be read.
    ModuleNotFoundError
        If the format needs a package that is not installed.
    """
    with Model(path, verify) as model:
        model.check_has_weights()
        weights = read_entries(model, mmap, device)
    warn(model.notes())
    return weights
