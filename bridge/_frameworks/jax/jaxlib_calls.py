"""jaxlib's own import and export, which skip most of the cost of JAX's. Each is tried on a sample first."""

import functools
from collections.abc import Callable
from typing import Any

from bridge import _frameworks
from bridge._frameworks.jax.devices import jax_device, sample_device
from bridge._ingest.dlpack import take_capsule
from bridge.core.allocate import zeros
from bridge.core.export import legacy_capsule
from bridge.core.tensor import Tensor


def extension() -> Any:
    """jaxlib's extension module, whose name differs between releases."""
    from jax._src.lib import xla_client

    return xla_client._xla


def shares(receive: Callable[[Tensor], Any], sample: Tensor) -> bool:
    """Whether `receive` gives a JAX array of the sample's memory, shape and type."""
    try:
        array = receive(sample)
        found = (array.unsafe_buffer_pointer(), array.shape, array.dtype.name)
    except Exception:
        return False
    return found == (sample.data_ptr, sample.shape, sample.dtype.name)


@functools.cache
def dlpack_calls() -> Any:
    """The extension module if its DLPack import and export work, or else None."""
    if not _frameworks.use_private_calls:
        return None
    try:
        jaxlib, sample = extension(), zeros(2, "float64", device=sample_device())
        array = jaxlib.dlpack_managed_tensor_to_buffer(
            legacy_capsule(sample), jax_device(sample.device), None
        )
        back = take_capsule(jaxlib.buffer_to_dlpack_managed_tensor(array, None))
    except Exception:
        return None
    return jaxlib if (back.data_ptr, back.dtype) == (sample.data_ptr, sample.dtype) else None
