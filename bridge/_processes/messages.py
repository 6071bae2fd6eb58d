"""How multiprocessing sends a Tensor: as a claim for its segment if it has one, or else by value."""

import contextlib
import errno
import sys
from collections.abc import Callable
from multiprocessing import reduction  # By way of its package, or two threads could deadlock.
from typing import Any, NoReturn

from bridge._processes.blocks import check_on_cpu
from bridge._processes.pickling import reduce_tensor
from bridge._processes.registry import mapped
from bridge._processes.segment import Segment
from bridge.core.errors import BridgeError
from bridge.core.tensor import Tensor
from bridge.core.wrap import wrap

if sys.platform == "linux":
    from bridge._processes.courier import Claim, issue, wait_for_a_delivery
else:
    from bridge._processes.standard_claims import Claim, issue, wait_for_a_delivery
if sys.platform != "win32":
    import resource

__all__ = ["explained", "wait_for_a_delivery"]

# A registered reducer is not told the protocol. This one's form is valid under all of them.
_PROTOCOL_BY_VALUE = 4
_RESERVED_DESCRIPTORS = 64


class MissingTensor:
    """Stands for a tensor that could not be received. Any use raises the reason.

    Receiving itself must not raise, or a Pool would wait for ever for that task or result.
    """

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> NoReturn:
        raise BridgeError(self._reason)

    def __reduce__(self) -> tuple[type["MissingTensor"], tuple[str]]:
        return MissingTensor, (self._reason,)

    def __repr__(self) -> str:
        return f"<missing bridge.Tensor: {self._reason}>"


def explained(error: OSError) -> OSError:
    if error.errno != errno.EMFILE:
        return error
    remedy = "Each shared tensor holds one: let some go, share fewer and larger ones, or raise ulimit -n."
    return OSError(error.errno, f"{error.strerror}. {remedy}")


def reduce_for_process(tensor: Tensor) -> tuple[Callable[..., object], tuple[Any, ...]]:
    check_on_cpu(tensor, "send")
    segment = mapped.holding(tensor.data_ptr) if tensor.size else None
    if segment is None:
        return reduce_tensor(tensor, _PROTOCOL_BY_VALUE)
    if not segment.has_handle:
        raise BridgeError(
            f"Cannot send on this shared tensor of shape {tensor.shape}: it arrived when this process was "
            "short of file descriptors, so it kept none. Raise ulimit -n, or send bridge.share(x.copy())."
        )
    try:
        claim = issue(segment)
    except OSError as error:
        raise explained(error) from None
    offset = tensor.data_ptr - segment.address
    layout = {"strides": tensor.strides, "offset": offset, "readonly": tensor.readonly}
    return _receive, (claim, segment.name, segment.size, tensor.dtype.name, tensor.shape, layout)


def _receive(
    claim: Claim, name: str, size: int, dtype: str, shape: tuple[int, ...], layout: dict[str, Any]
) -> Tensor | MissingTensor:
    try:
        return wrap(_segment_for(claim, name, size), dtype, shape, **layout)
    except (ConnectionError, FileNotFoundError, EOFError):
        reason = "its sender was killed, or its program has ended, or the message was received before."
    except OSError as error:
        reason = str(explained(error).strerror)
    return MissingTensor(f"Cannot receive a shared tensor of shape {shape}: {reason}")


def _segment_for(claim: Claim, name: str, size: int) -> Segment:
    segment = mapped.named(name)
    if segment is not None:
        with contextlib.suppress(OSError, EOFError):  # A sender that has gone holds nothing.
            claim.cancel()
        return segment
    segment = Segment(name, size, claim.redeem(name))
    if _is_reserved(segment.handle):
        segment.close_handle()
    return mapped.add(segment)


def _is_reserved(descriptor: int) -> bool:
    """Whether it is among the last, which are left to the program. The system gives out the lowest first."""
    if sys.platform == "win32":
        return False
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit != resource.RLIM_INFINITY and descriptor >= limit - min(_RESERVED_DESCRIPTORS, limit // 4)


# Here, so that a process which only receives a shared tensor also sends it on as a claim.
reduction.ForkingPickler.register(Tensor, reduce_for_process)
