"""CRC-32C, as TensorFlow stores it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fastcrc import crc32

from bridge._files.access import Checksum

if TYPE_CHECKING:
    from typing_extensions import Buffer

_MASK_DELTA = 0xA282EAD8


def checksum(pieces: Iterable[Buffer]) -> int:
    """The checksum of the pieces in a row. It is masked, so that data which holds checksums checks well."""
    crc = 0
    for piece in pieces:
        crc = crc32.iscsi(piece, crc)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def unmasked(stored: int) -> Checksum:
    rotated = (stored - _MASK_DELTA) & 0xFFFFFFFF
    return Checksum(crc32.iscsi, (rotated >> 17 | rotated << 15) & 0xFFFFFFFF)
