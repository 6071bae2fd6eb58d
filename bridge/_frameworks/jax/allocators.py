"""Results in XLA's own CUDA memory. It reserves most of a device, which leaves too little for a model."""

import math

import jax

from bridge._cuda.handover import as_destination
from bridge._frameworks.jax import reading
from bridge._frameworks.jax.devices import jax_device
from bridge.core.device import Device
from bridge.core.dtype import DType
from bridge.core.tensor import Tensor

# XLA allocates only by running a computation, which costs more than a small copy does.
FEWEST_BYTES = 1 << 20
# It compiles one for each size. Sizes are rounded up to so many leading bits, which adds at most 1 in 32.
_SIZE_BITS = 6


def allocate(shape: tuple[int, ...], element: DType, index: int) -> tuple[Tensor, None] | None:
    """The block is imported again once it is filled, since JAX would not wait for a write of ours."""
    nbytes = math.prod(shape) * element.bits * element.lanes // 8
    if nbytes < FEWEST_BYTES:
        return None
    step = 1 << (nbytes.bit_length() - _SIZE_BITS)
    device = jax_device(Device("cuda", index))
    try:
        with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"), jax.default_device(device):
            block = reading.read(jax.numpy.empty(-(-nbytes // step) * step, "uint8", device=device))
    except (RuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None  # The driver may still have room.
    return as_destination(block, shape, element), None
