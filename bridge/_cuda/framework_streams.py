"""Other libraries' streams, each as its handle and its owner: an object that keeps the handle valid.

Where nothing does, the owner is None. The driver crashes on the handle of a stream that has been
destroyed, so such a handle is used only during the call that it was given to.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bridge.core import hooks
from bridge.core.errors import DeviceError


class WaitOnlyStream(NamedTuple):
    """Owns a lasting stream on which a framework only waits for its inputs. It works on another."""

    find_work_stream: Callable[[], int | None]


def reported_handle(stream: Any) -> object:
    if hasattr(stream, "__cuda_stream__"):
        answer = stream.__cuda_stream__()
        if not isinstance(answer, tuple) or len(answer) != 2 or answer[0] != 0:
            raise DeviceError(f"__cuda_stream__ returned {answer!r}, not (0, handle).")
        return answer[1]
    # Older libraries' attributes, from before that protocol.
    if hasattr(stream, "cuda_stream"):
        return stream.cuda_stream
    return getattr(stream, "ptr", None) if hasattr(stream, "wait_event") else None


def still_reports(stream: object, handle: int) -> bool:
    """False once a stream has been closed by hand."""
    try:
        return reported_handle(stream) == handle
    except Exception:
        return False


def owner_of(stream: object) -> object:
    """`stream` itself, unless it only borrows its handle."""
    borrowed = any(module.borrows_handle(stream) for module in hooks.frameworks().parts_in_use("streams"))
    return None if borrowed else stream


def streams_in_use(index: int) -> Iterator[tuple[int, object]]:
    """This thread's current stream in each framework, or its wait-only ones. None is started for this."""
    for module in hooks.frameworks().parts_in_use("streams"):
        yield from module.streams_in_use(index)
