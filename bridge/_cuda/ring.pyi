from typing import final

SLOT_BYTES: int
SLOTS_IN_RING: int
MOST_RINGS: int
SECONDS_KEPT: float

@final
class Slot: ...

@final
class Ring: ...

def empty_rings() -> None: ...
