"""NumPy as a target. The core reads its arrays directly."""

import numpy

from bridge.core.dtype_table import ROWS
from bridge.core.host import to_ndarray
from bridge.core.target import Target


def target() -> Target:
    dtypes = [row[0] for row in ROWS]
    return Target("numpy", to_ndarray, dtypes=dtypes, alignment=None, native=(numpy.ndarray,))
