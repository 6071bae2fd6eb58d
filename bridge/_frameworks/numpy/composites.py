"""NumPy has no sparse arrays of its own, and gets SciPy's."""

from bridge._convert.composites import SparseTarget
from bridge.core.errors import LayoutError


def sparse_target() -> SparseTarget:
    try:
        from bridge._frameworks.scipy import composites
    except ModuleNotFoundError as error:
        raise LayoutError("A sparse tensor reaches numpy as SciPy's array. Install scipy first.") from error
    return composites.sparse_target()
