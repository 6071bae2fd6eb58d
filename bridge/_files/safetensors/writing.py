"""Writes a safetensors file whose tensors every framework can share, even when it is mapped."""

import json
import math
from collections.abc import Collection, Mapping
from itertools import accumulate
from typing import Any, BinaryIO

from bridge._files.entries import ALIGNMENT
from bridge._files.json_objects import LONGEST_JSON
from bridge._files.safetensors.format import DTYPES, LENGTH_BYTES, METADATA
from bridge._files.writers import Planned, Writer
from bridge.core.dtype import DType, dtype
from bridge.core.errors import FormatError

_FORMAT_NAMES: dict[object, str] = {element: name for name, element in DTYPES.items()}


def _stored_as(element: DType) -> DType | None:
    """A type narrower than a byte is packed."""
    stored = dtype((element.code, element.bits, 1)) if element.bits < 8 else element
    return stored if stored in _FORMAT_NAMES else None


def _name_objection(name: str, _names: Collection[str]) -> str | None:
    return "safetensors reserves this name" if name == METADATA else None


def _write(file: BinaryIO, tensors: Mapping[str, Planned], metadata: Mapping[str, str]) -> None:
    """Each tensor starts at a multiple of the largest power of two, up to 64, that divides its size."""
    in_file_order = sorted(tensors, key=lambda name: -math.gcd(tensors[name].nbytes, ALIGNMENT))
    ends = dict(zip(in_file_order, accumulate(tensors[name].nbytes for name in in_file_order), strict=True))
    entries: dict[str, Any] = {METADATA: metadata} if metadata else {}
    for name, tensor in tensors.items():
        entries[name] = {
            "dtype": _FORMAT_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (ends[name] - tensor.nbytes, ends[name]),
        }
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(LENGTH_BYTES + len(header)) % ALIGNMENT)
    if len(header) > LONGEST_JSON:
        raise FormatError(f"{len(tensors)} tensors overflow the 100 MB header of safetensors. Use shards.")
    file.write(len(header).to_bytes(LENGTH_BYTES, "little") + header)
    for name in in_file_order:
        for piece in tensors[name].pieces():
            file.write(piece)


SAFETENSORS = Writer("safetensors", _stored_as, False, _name_objection, LONGEST_JSON // 2, _write)
