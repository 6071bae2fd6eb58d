from collections.abc import Callable
from typing import Any

def with_default_floats(function: Callable[..., Any], *arguments: Any) -> Any: ...
