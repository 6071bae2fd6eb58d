"""Writes new files out of sight, and puts them in place only when they are whole."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from typing_extensions import Buffer

_MOST_NAMELESS = 100  # Each needs a descriptor until it is put in place.
_WRITE_BACK_BYTES = 8 << 20
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _EagerFile(io.FileIO):
    """Has the disk start on each few megabytes while the next are written, which shortens the last sync."""

    _sent = 0

    def write(self, data: Buffer, /) -> int:
        count = super().write(data)
        if sys.platform == "linux" and (unsent := self.tell() - self._sent) >= _WRITE_BACK_BYTES:
            # This starts writing dirty pages, and drops only clean ones, so these stay in the cache.
            os.posix_fadvise(self.fileno(), self._sent, unsent, os.POSIX_FADV_DONTNEED)
            self._sent += unsent
        return count


def _open_nameless(folder: Path) -> int | None:
    """Such a file vanishes with its process, however that ends. Most file systems on Linux have them."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def hidden_path(folder: Path) -> Path:
    return folder / f".bridge-{secrets.token_hex(8)}.draft"


class Draft:
    def __init__(self, folder: Path, may_be_nameless: bool) -> None:
        self._path = hidden_path(folder)
        self._nameless = _open_nameless(folder) if may_be_nameless else None

    @contextlib.contextmanager
    def writing(self, fewest_bytes: int = 0) -> Iterator[BinaryIO]:
        if sys.platform == "linux" and self._nameless is not None and fewest_bytes >= _WRITE_BACK_BYTES:
            # Writing into reserved room is faster. Other file systems may reserve it by writing to it.
            with contextlib.suppress(OSError):
                os.posix_fallocate(self._nameless, 0, fewest_bytes)
        raw = (
            _EagerFile(self._path, "x") if self._nameless is None else _EagerFile(self._nameless, "w", False)
        )
        with io.BufferedWriter(raw, 1 << 18) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def put_at(self, path: Path, like: Path | None = None) -> None:
        """Replaces the file there in one step. It takes the permissions of that file, or of `like`."""
        if self._nameless is not None:
            # Python follows the link only when given a descriptor, which an absolute path then ignores.
            os.link(f"/proc/self/fd/{self._nameless}", self._path, src_dir_fd=self._nameless)
        with contextlib.suppress(OSError):
            shutil.copymode(like or path, self._path)
        self._path.replace(path)

    def discard(self) -> None:
        if self._nameless is not None:
            os.close(self._nameless)
        self._path.unlink(missing_ok=True)


class _Ended(BaseException):
    """Unwinds the stack for a signal that would have ended the process at once."""


@contextlib.contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """The signal still ends the process, afterwards. One that the program handles is left to it."""
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise _Ended

    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDING_SIGNALS if is_main and signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
            sys.exit(128 + received[0])  # The first process of a container ignores the signal.


@contextlib.contextmanager
def drafts_in(folder: Path, count: int) -> Iterator[list[Draft]]:
    """Those that have not been put in place are gone when the block ends."""
    with _cleaning_up_on_signals(), contextlib.ExitStack() as discards:
        drafts = []
        for number in range(count):
            drafts.append(Draft(folder, number < _MOST_NAMELESS))
            discards.callback(drafts[-1].discard)
        yield drafts


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_names(folder: Path) -> None:
    """Makes the renames so far outlast a loss of power, where the system can."""
    with contextlib.suppress(OSError), _opened(folder) as descriptor:
        os.fsync(descriptor)


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Keeps two savers from mixing their renames, where the system can lock a folder."""
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = held.enter_context(_opened(folder))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child shares the descriptor.
        yield
