"""The C API's capsule and header. Compiled extensions look for `bridge._capi.API` by that name.

It may import `_convert`, `_ingest` and `core`.
"""

from pathlib import Path

from bridge._capi.table import API

__all__ = ["API", "get_include"]


def get_include() -> str:
    """Find the header of the C API.

    Returns
    -------
    str
        The folder that holds bridge.h, for a compiler's include path.
    """
    return str(Path(__file__).parents[1] / "include")
