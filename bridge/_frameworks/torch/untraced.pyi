from collections.abc import Callable
from typing import Any

from bridge._ingest.dispatch import OnSharing

class StopCompiling(OnSharing):
    def __init__(self, set_hook: Callable[[Any], Any]) -> None: ...

class Untraced:
    def __init__(self, function: Callable[..., Any], set_hook: Callable[[Any], Any]) -> None: ...
    def __call__(self, *arguments: Any) -> Any: ...
