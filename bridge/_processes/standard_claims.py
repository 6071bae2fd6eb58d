"""macOS and Windows: hands a segment's handle over as the standard library hands over its own."""

import sys
from typing import Any, NamedTuple

from bridge._processes.segment import Segment, close

if sys.platform == "win32":
    from _winapi import FILE_MAP_ALL_ACCESS
    from multiprocessing.reduction import DupHandle

    def _duplicate(handle: int) -> Any:
        return DupHandle(handle, FILE_MAP_ALL_ACCESS)

else:
    from multiprocessing.resource_sharer import DupFd as _duplicate


class Claim(NamedTuple):
    duplicate: Any

    def redeem(self, name: str) -> int:
        return int(self.duplicate.detach())

    def cancel(self) -> None:
        close(self.duplicate.detach())


def issue(segment: Segment) -> Claim:
    return Claim(_duplicate(segment.handle))


def wait_for_a_delivery(patience: float) -> bool:
    """The standard library does not say what is still on its way."""
    return False
