"""`function`, with its arguments and results. It names no framework, and imports `_frameworks` and below."""

from bridge._functions.decorator import Bridged, function

# Pickles of decorated functions name `Bridged` here.
__all__ = ["Bridged", "function"]
