"""Writes an npz file. Its metadata is JSON in the archive's comment, which NumPy ignores."""

import json
import re
import zipfile
from collections.abc import Collection, Mapping
from typing import BinaryIO

import numpy
from numpy.lib.format import write_array_header_1_0

from bridge._files.writers import Planned, Writer
from bridge.core.dtype import DType
from bridge.core.dtype_table import STANDARD

_LONGEST_FIELD = 65535  # A member's name, or the comment.


def _stored_as(element: DType) -> DType | None:
    return element if element.name in STANDARD else None


def _name_objection(name: str, names: Collection[str]) -> str | None:
    # A member's name is a path to whatever unpacks the archive.
    if re.search(r"^/|^.:|\\|(^|/)\.\./", name) or not name.isprintable():
        return "the name is not a safe path inside an archive"
    if len(f"{name}.npy".encode()) > _LONGEST_FIELD:
        return "the name is too long for an archive"
    if name.endswith(".npy") and name.removesuffix(".npy") in names:
        return "numpy.load would take it for the array with no .npy in its name"
    return None


def _write(file: BinaryIO, tensors: Mapping[str, Planned], metadata: Mapping[str, str]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = json.dumps(metadata).encode() if metadata else b""
        for name, tensor in tensors.items():
            stored = numpy.dtype(tensor.dtype.name) if isinstance(tensor.dtype, DType) else tensor.dtype
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array_header_1_0(
                    member, {"descr": stored.str, "fortran_order": False, "shape": tensor.shape}
                )
                for piece in tensor.pieces():
                    member.write(piece)


NPZ = Writer("npz", _stored_as, True, _name_objection, _LONGEST_FIELD, _write)
