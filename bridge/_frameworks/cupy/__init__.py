"""CuPy, as a source and a target."""

import functools
from typing import Any

import cupy
import numpy

from bridge import _frameworks
from bridge._convert.target import Target
from bridge._frameworks.cupy.allocators import allocate
from bridge._frameworks.cupy.reader import CupySource
from bridge._frameworks.cupy.streams import current_stream
from bridge.core.dtype_table import STANDARD
from bridge.core.export import legacy_capsule
from bridge.core.tensor import Tensor


@functools.cache
def _source() -> CupySource:
    pooled = getattr(getattr(cupy.cuda, "memory", None), "PooledMemory", None)
    return CupySource(pooled if _frameworks.use_private_calls else None)


def reader_for(cls: type) -> object:
    # A build for ROCm is read through its __dlpack__.
    return _source() if issubclass(cls, cupy.ndarray) and not cupy.cuda.runtime.is_hip else None


def _receive(tensor: Tensor) -> Any:
    # Given a bare capsule, CuPy orders nothing and leaves the current device alone.
    return cupy.from_dlpack(legacy_capsule(tensor))


def _has_bfloat16() -> bool:
    return (
        int(cupy.__version__.partition(".")[0]) >= 14 and numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.2"
    )


def target() -> Target:
    return Target(
        "cupy",
        _receive,
        version=cupy.__version__,
        dtypes=(*STANDARD, "bfloat16") if _has_bfloat16() else STANDARD,
        devices=() if cupy.cuda.runtime.is_hip else ("cuda",),
        writes=True,
        native=(cupy.ndarray,),
        stream=current_stream,
        allocate=allocate,
    )


def routes() -> dict[str, str]:
    """Which of its routes this installation takes, for `doctor`."""
    read = "attributes (public)" if _source().pooled is None else "attributes and PooledMemory (private)"
    return {"read": read, "receive": "DLPack (public)"}
