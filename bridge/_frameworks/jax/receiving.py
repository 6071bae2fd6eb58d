"""JAX as a target."""

import functools
import sys
import warnings
from typing import Any

import jax
import jax.dlpack
import jax.experimental

from bridge import _frameworks
from bridge._convert.target import through_dlpack
from bridge._frameworks.jax.devices import CPU, has_cpu, host_device, jax_device, sample_device
from bridge._frameworks.jax.host import HostReceiver
from bridge._frameworks.jax.jaxlib_calls import dlpack_calls, extension, shares
from bridge._ingest.buffers import read_ndarray
from bridge.core.allocate import zeros
from bridge.core.dtype import DType, dtype, in_numpy
from bridge.core.dtype_table import FLOAT8, STANDARD
from bridge.core.errors import DeviceError
from bridge.core.export import legacy_capsule
from bridge.core.host import to_ndarray
from bridge.core.tensor import Tensor, in_c_order


def _known(*names: str) -> tuple[DType, ...]:
    return tuple(dtype(name) for name in names if hasattr(jax.numpy, name))


WHOLE_BYTES = _known(*STANDARD, *FLOAT8, "bfloat16")
# JAX packs these, and will not import them through DLPack.
SUB_BYTE = _known("int4", "uint4", "int2", "uint2", "int1", "uint1", "float4_e2m1fn")
NARROWED = {
    dtype("int64"): dtype("int32"),
    dtype("uint64"): dtype("uint32"),
    dtype("float64"): dtype("float32"),
    dtype("complex128"): dtype("complex64"),
}

enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


def computes_in(element: DType) -> DType:
    return element if jax.config.jax_enable_x64 else NARROWED.get(element, element)


def _warn(message: str) -> None:
    """Points at the user's line, however many of our frames lie below it."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("bridge."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def warn_of_permutation(tensor: Tensor) -> None:
    _warn(
        f"Shape {tensor.shape} with strides {tensor.strides} is not in C order. JAX shares it because "
        "copy=False was given, but jax.device_put and serialisers can scramble such an array, and a "
        "function compiled ahead of time refuses it. Leave out copy=False to get C order."
    )


_public_from_dlpack = through_dlpack(jax.dlpack.from_dlpack)


def _import(tensor: Tensor, device: Any) -> Any:
    """Through DLPack, which commits the array to its device."""
    if 1 in tensor.shape and tensor.size and in_c_order(tensor):
        # JAX sorts the axes by stride, so the arbitrary stride of a unit axis would permute them.
        tensor = tensor.reshape(tensor.shape)
    if (jaxlib := dlpack_calls()) is None:
        if device != jax_device(tensor.device):
            raise DeviceError(
                f"JAX {jax.__version__} cannot share a permuted block on {device}. Allow a copy."
            )
        with enable_x64(True), jax.ensure_compile_time_eval():
            return _public_from_dlpack(tensor)
    stream = None if tensor.device == CPU else device.get_stream_for_external_ready_events()
    return jaxlib.dlpack_managed_tensor_to_buffer(legacy_capsule(tensor, stream), device, stream)


def _put(tensor: Tensor, placement: Any) -> Any:
    """Through NumPy. JAX shares an aligned array in C order, unless it has to pack the values."""
    with (
        enable_x64(True),
        jax.ensure_compile_time_eval(),
        jax.transfer_guard("allow"),
        jax.default_device(host_device(jax.default_device.value)),
    ):
        # JAX packs in the background, and the caller may be about to change the source.
        return jax.device_put(to_ndarray(tensor), placement).block_until_ready()


def receive_on(tensor: Tensor, placement: Any = None) -> Any:
    """`placement` is the JAX device to commit the array to. Without one, a host array stays uncommitted."""
    if tensor.device == CPU and not _imports_on_host(tensor, placement):
        return _put(tensor, placement)
    return _import(tensor, placement or jax_device(tensor.device))


def _imports_on_host(tensor: Tensor, placement: Any) -> bool:
    if tensor.dtype.padded:
        return False
    if not in_c_order(tensor):
        return True  # Nothing else shares a permuted block.
    on_cpu = placement is not None and placement.platform == "cpu"
    return on_cpu and dlpack_calls() is not None and imports(tensor.dtype)


@functools.cache
def imports(element: DType) -> bool:
    """Whether DLPack carries this type into JAX. On a device, nothing else does."""
    sample = zeros(2, element, device=sample_device())
    return shares(lambda tensor: _import(tensor, jax_device(tensor.device)), sample)


@functools.cache
def imports_permutations(element: DType) -> bool:
    return imports(element) and _computes_with_permutations()


@functools.cache
def _computes_with_permutations() -> bool:
    """Older releases import a permuted block, and then fail on it, or reuse code compiled for C order."""
    block = to_ndarray(zeros((2, 2), "float32"))
    block[0, 1] = 1
    negate = jax.jit(lambda array: -array)
    try:
        with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
            found = [
                negate(_import(read_ndarray(each), jax_device(CPU))).tolist() for each in (block, block.T)
            ]
    except Exception:
        return False
    return found == [(-block).tolist(), (-block.T).tolist()]


@functools.cache
def host_receiver() -> HostReceiver | None:
    """The short cut past `jax.device_put`, or None unless it works."""
    if not _frameworks.use_private_calls or not has_cpu():
        return None
    try:
        jaxlib = extension()
        put, collect_garbage = jaxlib.batched_device_put, jaxlib.collect_garbage
    except Exception:
        return None

    @functools.lru_cache(maxsize=1024)
    def arguments_for(shape: tuple[int, ...], element: DType, default_device: Any) -> tuple[Any, ...]:
        device = host_device(default_device)
        aval = jax.core.ShapedArray(shape, in_numpy(element))
        sharding = jax.sharding.SingleDeviceSharding(device)
        return put, aval, sharding, [device]

    receiver = HostReceiver(arguments_for, jax.default_device, collect_garbage, receive_on)
    with enable_x64(True):
        return receiver if shares(receiver, zeros(2, "float64")) else None
