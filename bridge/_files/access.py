"""Open files, and the runs of bytes in them that hold tensors."""

from __future__ import annotations

import io
import mmap
import os
import stat
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from bridge._files.reporting import error_in, naming, quoted
from bridge._files.unsupported import START_BYTES, refuse_failed_download
from bridge.core.errors import FormatError

if TYPE_CHECKING:
    from typing_extensions import Buffer

# A process may often have only 256 descriptors. A model's other files are opened again for each read.
MOST_HELD_OPEN = 200
# Without O_NONBLOCK, opening a pipe would wait for its writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def _copy_on_write_options() -> dict[str, Any]:
    if os.name != "posix":
        return {"access": mmap.ACCESS_COPY}
    # Without MAP_NORESERVE, Linux refuses to map a file that is larger than the machine's memory.
    if sys.version_info >= (3, 13):
        return {"flags": mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0), "trackfd": False}
    # An older Python does not name that flag, and always keeps a descriptor open.
    is_known = sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64")
    return {"flags": mmap.MAP_PRIVATE | (0x4000 if is_known else 0)}


if sys.platform == "win32":
    _SEEKING = threading.Lock()

    def _read_at(descriptor: int, nbytes: int, offset: int) -> bytes:
        with _SEEKING:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, nbytes)

else:
    _read_at = os.pread


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _closed(path: str) -> ValueError:
    return ValueError(f"{path!r} is closed. Read its entries inside the `with` block.")


class Descriptor:
    """A file's descriptor, as the copy engine takes it. It is closed when it is dropped, at the latest."""

    def __init__(self, path: str, version: tuple[int, ...] | None = None) -> None:
        self.name = path
        self._number = os.open(path, _OPEN_FLAGS)
        self.close = weakref.finalize(self, os.close, self._number)
        self.close.atexit = False  # A handler at exit may still read.
        self.status = os.fstat(self._number)
        self._version = version or _version(self.status)
        self.check_unchanged()

    def fileno(self) -> int:
        if not self.close.alive:
            raise _closed(self.name)
        return self._number

    def check_unchanged(self) -> None:
        """A write moves the file's time before it moves any byte, so this vouches for all reads so far."""
        if _version(os.fstat(self.fileno())) != self._version:
            raise error_in(self.name, "The file has changed since it was opened. Open it again.")


class OpenFiles:
    """The files of one model, which are closed together."""

    def __init__(self, verify: bool) -> None:
        self.closers = ExitStack()
        self.verify, self.are_open = verify, True
        self.by_path: dict[str, File] = {}

    def close(self) -> None:
        try:
            self.closers.close()
        finally:
            self.are_open = False

    def open(self, path: str) -> File:
        if path not in self.by_path:
            with naming(path):
                self.by_path[path] = File(path, self)
        return self.by_path[path]


class Checksum(NamedTuple):
    update: Callable[[Any, int], int]  # Takes more bytes, and the value so far.
    expected: int
    start: int = 0


class File:
    """One file of a model. Every read gives the bytes that it had when it was opened, or raises."""

    def __init__(self, path: str, files: OpenFiles) -> None:
        self.path, self.files, self.verify = path, files, files.verify
        descriptor = Descriptor(path)
        self.status, self.size = descriptor.status, descriptor.status.st_size
        self.held = descriptor if len(files.by_path) < MOST_HELD_OPEN else None
        self._absolute_path = os.path.abspath(path)
        self.on_close(descriptor.close)
        if not stat.S_ISREG(self.status.st_mode):
            raise FormatError("This is a pipe or a device. Save it to a file first.")
        self.start = self.read(0, min(self.size, START_BYTES))
        refuse_failed_download(self.start)

    def check_open(self) -> None:
        if not self.files.are_open:
            raise _closed(self.path)

    def descriptor(self) -> Descriptor:
        self.check_open()
        return self.held or Descriptor(self._absolute_path, _version(self.status))

    def fileno(self) -> int:
        if self.held is None:
            self.held = self.descriptor()
            self.on_close(self.held.close)
        return self.held.fileno()

    def on_close(self, callback: Callable[[], object]) -> None:
        self.files.closers.callback(callback)

    def is_still_at_its_path(self) -> bool:
        return os.path.exists(self.path) and os.path.samestat(os.stat(self.path), self.status)

    def _check_range(self, offset: int, nbytes: int) -> None:
        if offset < 0 or nbytes < 0:
            raise FormatError("The file is corrupt: an offset or a size is negative.")
        if offset + nbytes > self.size:
            raise truncated("its data", offset + nbytes, self.size)

    def read(self, offset: int, nbytes: int) -> bytes:
        self._check_range(offset, nbytes)
        descriptor, pieces = self.descriptor(), []
        while nbytes and (piece := _read_at(descriptor.fileno(), min(nbytes, 1 << 30), offset)):
            pieces.append(piece)
            offset, nbytes = offset + len(piece), nbytes - len(piece)
        descriptor.check_unchanged()
        if nbytes:
            raise truncated("its data", offset + nbytes, offset)
        return b"".join(pieces)

    def span(self, offset: int, nbytes: int, checksum: Checksum | None = None) -> Span:
        self._check_range(offset, nbytes)
        return Span(self, offset, nbytes, checksum if self.verify else None)

    def stream(self) -> BinaryIO:
        return self.span(0, self.size).stream()

    def map(self) -> mmap.mmap:
        """The whole file, copy-on-write. Touching it after the file was cut short kills the process."""
        if self.size == 0:
            raise FormatError("The file is empty.")
        descriptor = self.descriptor()
        descriptor.check_unchanged()
        return mmap.mmap(descriptor.fileno(), self.size, **_copy_on_write_options())

    def beside(self, name: str, *, any_link: bool = False) -> File:
        """The file that this one names, which must be in its folder.

        `any_link` lets that be a symbolic link to anywhere. It is for a file whose format will be checked.
        """
        parts = PureWindowsPath(name)  # It knows both separators, and drives.
        if parts.anchor or ".." in parts.parts or not name.isprintable():
            raise FormatError(f"The file name {quoted(name)} does not stay inside the model's folder.")
        path = os.path.join(os.path.dirname(self.path), *parts.parts)
        if path not in self.files.by_path:
            if not os.path.isfile(path):
                raise FormatError(f"The file {quoted(name)}, which it needs, is missing.")
            if not any_link and not self._is_in_reach(Path(path).resolve()):
                raise FormatError(
                    f"The file {quoted(name)} is a link that leads outside the model's folder. "
                    "If you trust it, put a copy or a hard link in its place."
                )
        return self.files.open(path)

    def _is_in_reach(self, target: Path) -> bool:
        """A hub's cache keeps every file as a link into a folder called blobs, higher up."""
        folder = Path(self.path).parent.resolve()
        return (
            folder in target.parents
            or target.parent == Path(self.path).resolve().parent
            or (target.parent.name == "blobs" and target.parent.parent in folder.parents)
        )


def truncated(what: str, end: int, size: int) -> FormatError:
    return FormatError(
        f"The file is truncated, as by a download that was cut off, or an offset is corrupt: {what} ends at "
        f"byte {end}, past the end of the file at {size}."
    )


def check_ranges(ranges: Iterable[tuple[int, int, str]], file_size: int) -> None:
    """Each range is a start, an end and a tensor's name. None may overlap another or leave the file."""
    reached, reached_by = 0, ""
    for start, end, name in sorted(ranges):
        if end > file_size:
            raise truncated(quoted(name), end, file_size)
        if start < end:
            if start < reached:
                raise FormatError(f"The bytes of {quoted(name)} overlap those of {quoted(reached_by)}.")
            reached, reached_by = end, name


def _length_inside(storage: Span | Decoded, offset: int, nbytes: int | None) -> int:
    length = storage.nbytes - offset if nbytes is None else nbytes
    if min(offset, length) < 0 or offset + length > storage.nbytes:
        raise FormatError(
            f"The data is truncated or corrupt: it has {storage.nbytes} bytes, and bytes {offset} to "
            f"{offset + length} are needed."
        )
    return length


class Span(NamedTuple):
    """A storage that is a run of a file's bytes. Equal spans are one storage."""

    file: File
    offset: int
    nbytes: int
    checksum: Checksum | None

    def read(self, offset: int = 0, nbytes: int | None = None) -> bytes:
        return self.file.read(self.offset + offset, _length_inside(self, offset, nbytes))

    def stream(self) -> BinaryIO:
        return io.BufferedReader(_SpanReader(self))

    def check(self, data: Buffer) -> None:
        """`data` is the span's bytes, had in some other way than through the copy engine."""
        if self.checksum and self.checksum.update(data, self.checksum.start) != self.checksum.expected:
            raise FormatError("Its bytes do not match their checksum, so the file is corrupt.")

    def after(self, count: int) -> Span:
        """What follows the first `count` bytes, still under the checksum."""
        checksum = self.checksum
        if checksum is not None:
            checksum = checksum._replace(start=checksum.update(self.read(0, count), checksum.start))
        return Span(self.file, self.offset + count, _length_inside(self, count, None), checksum)


class Decoded:
    """A storage whose bytes must be computed, as by decompression."""

    def __init__(self, nbytes: int, decode: Callable[[], Buffer]) -> None:
        self.nbytes, self._decode = nbytes, decode

    def decoded(self) -> memoryview:
        data = memoryview(self._decode())
        if data.nbytes != self.nbytes:
            raise FormatError(f"The data is corrupt: it decodes to {data.nbytes} bytes, not {self.nbytes}.")
        return data.cast("B") if data.nbytes else memoryview(b"")

    def read(self, offset: int = 0, nbytes: int | None = None) -> bytes:
        return bytes(self.decoded()[offset : offset + _length_inside(self, offset, nbytes)])

    def stream(self) -> BinaryIO:
        return io.BytesIO(self.decoded())


class _SpanReader(io.RawIOBase):
    """It has a position of its own, which a forked process or another reader does not move."""

    def __init__(self, span: Span) -> None:
        self._span, self._position = span, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._span.nbytes)[whence]
        if position < 0:
            raise OSError("The position is before the start of the file.")
        self._position = position
        return position

    def readinto(self, buffer: Buffer, /) -> int:
        view = memoryview(buffer).cast("B")
        count = min(len(view), self._span.nbytes - self._position, 1 << 22)
        if count <= 0:
            return 0
        view[:count] = self._span.read(self._position, count)
        self._position += count
        return count
