"""SciPy as a target. Its dense tensors are NumPy's arrays."""

import numpy
import scipy

from bridge._convert.target import NdarrayReceiver, Target
from bridge.core.dtype import in_numpy
from bridge.core.dtype_table import ROWS


def target() -> Target:
    return Target(
        "scipy",
        NdarrayReceiver(),
        dtypes=[row.name for row in ROWS],
        confirm=lambda element: in_numpy(element) is not None,
        alignment=None,
        native=(numpy.ndarray,),
        version=scipy.__version__,
    )
