from collections.abc import Callable
from typing import TypeVar, final

_Result = TypeVar("_Result")

@final
class Allocation: ...

def allocate_now(device_type: int, index: int, nbytes: int) -> Allocation: ...
def making_room(allocate: Callable[[], _Result], index: int) -> _Result: ...
