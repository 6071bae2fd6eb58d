from typing import final

MOST_ELEMENTS: int

@final
class Launcher: ...
