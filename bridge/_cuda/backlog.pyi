MOST_BLOCKS: int
MOST_BYTES: int
FEW_BLOCKS: int
SECONDS_BETWEEN_POLLS: float

def drain() -> int: ...
