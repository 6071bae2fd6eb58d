"""NumPy has no sparse arrays of its own, and gets SciPy's."""

from bridge._convert.composites import SparseTarget
from bridge.core.errors import LayoutError


def sparse_target() -> SparseTarget:
    try:
        import scipy.sparse
    except ModuleNotFoundError as error:
        raise LayoutError("A sparse tensor reaches numpy as SciPy's array. Install scipy first.") from error
    from bridge._frameworks.scipy import composites

    return composites.sparse_target()._replace(native=(scipy.sparse.sparray,))
