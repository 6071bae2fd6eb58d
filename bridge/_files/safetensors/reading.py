"""Reads the header of a safetensors file."""

from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.json_objects import json_object
from bridge._files.safetensors.entries import entries_of
from bridge._files.safetensors.format import LENGTH_BYTES, METADATA
from bridge.core.errors import FormatError


def read(file: File) -> Contents:
    length = int.from_bytes(file.read(0, LENGTH_BYTES), "little")
    header = json_object(file, LENGTH_BYTES, length, "safetensors header")
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict):
        raise FormatError(f"The header's {METADATA} is not a JSON object.")
    return Contents(entries_of(header, file, LENGTH_BYTES + length), metadata=metadata, is_checked=True)
