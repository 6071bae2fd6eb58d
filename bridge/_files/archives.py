"""Zip archives, which NumPy, PyTorch and Keras all write, with the checks that `zipfile` leaves out."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from bridge._files.access import Checksum, Decoded, File, Span, check_ranges
from bridge._files.reporting import quoted
from bridge.core.errors import FormatError

GREATEST_EXPANSION = 1032  # Deflate can reach no more.
_BYTES_DECODED_AT_ONCE = 1 << 20
_SIGNATURE = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # Then come the name and an extra field, of these lengths.
_END_RECORD = struct.Struct("<10xH10x")  # It gives the number of members.
_END_SIGNATURE = b"PK\x05\x06"
_LONGEST_COMMENT = _MOST_COUNTED = 0xFFFF
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800


@contextmanager
def _unzipping(what: str) -> Iterator[None]:
    try:
        yield
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces from zipfile and its decompressors under a dozen types.
        raise FormatError(
            f"{what} is truncated, as by a download that was cut off, or is corrupt: "
            f"{quoted(str(error) or type(error).__name__)}"
        ) from None


def _crc32(data: bytes, value: int) -> int:
    from fastcrc import crc32  # It is several times as fast as zlib's.

    return crc32.iso_hdlc(data, value)


class Archive:
    def __init__(self, file: File) -> None:
        self._file = file
        with _unzipping("The zip archive"):
            self._zip = zipfile.ZipFile(file.stream())
        listed, self.comment = self._zip.infolist(), self._zip.comment
        self._check_count(len(listed))
        self.members = {member.filename: member for member in listed}
        if len(self.members) < len(listed):
            twice = next(member for member in listed if self.members[member.filename] is not member)
            raise FormatError(f"The zip archive has two members called {quoted(twice.filename)}.")
        self._starts = {name: self._start_of(member) for name, member in self.members.items()}
        check_ranges(
            [(m.header_offset, self._starts[m.filename] + m.compress_size, m.filename) for m in listed],
            file.size,
        )
        # Of several archives in one file, zipfile sees only the last.
        self.bytes_before = min((member.header_offset for member in listed), default=0)
        self._storages: dict[str, Span | Decoded] = {}

    def _check_count(self, found: int) -> None:
        """A damaged length in the directory can swallow the members after it, and zipfile does not notice."""
        length = min(self._file.size, _END_RECORD.size + _LONGEST_COMMENT)
        tail = self._file.read(self._file.size - length, length)
        position = tail.rfind(_END_SIGNATURE, 0, length - _END_RECORD.size + len(_END_SIGNATURE))
        if position < 0:
            raise FormatError("The zip archive is truncated or corrupt: its directory has no end.")
        (count,) = _END_RECORD.unpack_from(tail, position)
        if count == _MOST_COUNTED:  # The true number is in a wider record before this one, if there is one.
            wider = tail.rfind(b"PK\x06\x06", 0, position)
            count = count if wider < 0 else int.from_bytes(tail[wider + 32 : wider + 40], "little")
        if count != found:
            raise FormatError(f"The zip archive is corrupt: its directory lists {found} of {count} members.")

    def _start_of(self, member: zipfile.ZipInfo) -> int:
        name = member.orig_filename.encode("utf-8" if member.flag_bits & _UTF8_NAME else "cp437")
        header = self._file.read(member.header_offset, _LOCAL_HEADER.size + len(name))
        signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(header)
        if (signature, name_length) != (_SIGNATURE, len(name)) or not header.endswith(name):
            raise FormatError(
                f"The zip archive is corrupt: {quoted(member.filename)} is not where its directory says."
            )
        return int(member.header_offset + len(header) + extra_length)

    def storage(self, name: str, checksummed: bool = True) -> Span | Decoded:
        """A member's bytes. Those that are compressed always have their checksum checked."""
        if name not in self._storages:
            self._storages[name] = self._storage(name, checksummed)
        return self._storages[name]

    def _storage(self, name: str, checksummed: bool) -> Span | Decoded:
        member = self.members.get(name)
        if member is None:
            raise FormatError(f"The zip archive has no member {quoted(name)}.")
        if member.flag_bits & _ENCRYPTED:
            raise FormatError(f"The member {quoted(name)} is encrypted. Unpack the archive first.")
        if member.compress_type == zipfile.ZIP_STORED:
            if member.file_size != member.compress_size:
                raise FormatError(f"The zip archive is corrupt: {quoted(name)} has two different sizes.")
            checksum = Checksum(_crc32, member.CRC) if checksummed else None
            return self._file.span(self._starts[name], member.file_size, checksum)
        if member.compress_type != zipfile.ZIP_DEFLATED:  # zipfile cannot bound what the others expand to.
            raise FormatError(
                f"The member {quoted(name)} is not compressed by deflate. Unpack the archive first."
            )
        if member.file_size > GREATEST_EXPANSION * member.compress_size:
            raise FormatError(
                f"The member {quoted(name)} would expand from {member.compress_size} bytes to "
                f"{member.file_size}, and the limit is {GREATEST_EXPANSION} times."
            )
        return Decoded(member.file_size, partial(self._decompressed, name))

    @contextmanager
    def streaming(self, name: str) -> Iterator[IO[bytes]]:
        """For reading the start of a member without decompressing the rest."""
        self.storage(name)
        with _unzipping(f"The member {quoted(name)}"), self._zip.open(name) as stream:
            yield stream

    def _decompressed(self, name: str) -> bytearray:
        data = bytearray()
        with self.streaming(name) as stream:
            while piece := stream.read(_BYTES_DECODED_AT_ONCE):
                data += piece
        return data

    def read(self, name: str) -> bytes:
        """A whole member, checked unless the writer left its checksum out."""
        storage = self.storage(name)
        data = storage.read()
        if self._file.verify and self.members[name].CRC not in (0, zlib.crc32(data)):
            raise FormatError(
                f"The member {quoted(name)} does not match its checksum, so the file is corrupt."
            )
        return data
