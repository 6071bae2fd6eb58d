"""Other libraries' streams, each as its handle and its owner: an object that keeps the handle valid.

Where nothing does, the owner is None. The driver crashes on the handle of a stream that has been
destroyed, so such a handle is used only during the call that it was given to.
"""

import sys
from typing import Any

from bridge.core.errors import DeviceError


def reported_handle(stream: Any) -> object:
    if hasattr(stream, "__cuda_stream__"):
        answer = stream.__cuda_stream__()
        if not isinstance(answer, tuple) or len(answer) != 2 or answer[0] != 0:
            raise DeviceError(f"__cuda_stream__ returned {answer!r}, not (0, handle).")
        return answer[1]
    # Releases of PyTorch and CuPy from before that protocol.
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
    # PyTorch never destroys its own streams, whose ids are odd. A borrowed one has its handle as its id.
    identity = getattr(stream, "stream_id", 0)
    borrowed = (identity != 0 and identity % 2 == 0) or type(stream).__name__ == "ExternalStream"
    return None if borrowed else stream


def torch_stream(index: int) -> tuple[int, object]:
    stream = sys.modules["torch"].cuda.current_stream(index)
    return stream.cuda_stream, owner_of(stream)


def cupy_stream(index: int) -> tuple[int, object]:
    stream = sys.modules["cupy"].cuda.get_current_stream(index)
    return stream.ptr, owner_of(stream)


def current_streams(index: int) -> list[tuple[int, object]]:
    """This thread's stream in each framework that is in use. None is imported or started for this."""
    streams = []
    torch_cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if torch_cuda is not None and torch_cuda.is_initialized():
        streams.append(torch_stream(index))
    if hasattr(sys.modules.get("cupy"), "cuda"):
        try:
            streams.append(cupy_stream(index))
        except RuntimeError:
            return streams  # This CuPy cannot work with the driver, so it has no stream.
    return streams
