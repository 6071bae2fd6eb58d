"""JAX's devices, from ours and back."""

import functools
from typing import Any

import jax

from bridge._convert.spreads import Shard, Spread
from bridge.core.device import Device
from bridge.core.errors import DeviceError, LayoutError

CPU = Device("cpu")


@functools.cache
def is_cuda(device: Any) -> bool:
    return "cuda" in device.client.platform_version


@functools.cache
def jax_device(device: Device) -> Any:
    try:
        candidates = jax.local_devices(backend="cpu" if device == CPU else "cuda")
    except RuntimeError as error:
        raise DeviceError(f"JAX has no device {device}. {error}") from None
    for candidate in candidates:
        if device == CPU or candidate.local_hardware_id == device.index:
            return candidate
    raise DeviceError(f"JAX has no device {device}.")


@functools.cache
def has_cpu() -> bool:
    """False where JAX_PLATFORMS leaves it out."""
    try:
        jax_device(CPU)
    except DeviceError:
        return False
    return True


def sample_device() -> Device:
    """Where a route is tried."""
    return CPU if has_cpu() else _our_device(jax.local_devices()[0])


def host_device(default: Any) -> Any:
    """The device for a host tensor that names none, given the value of `jax.default_device`."""
    if not has_cpu():
        return default
    return default if getattr(default, "platform", None) == "cpu" else jax_device(CPU)


def _our_device(device: Any) -> Device:
    if device.platform == "cpu":
        return CPU
    if not is_cuda(device):
        raise DeviceError(f"Tensors cannot be handed to JAX's device {device!r}. Use jax.device_put.")
    return Device("cuda", device.local_hardware_id)


def locate(where: Any) -> tuple[Device | None, Any]:
    """Our device for a `device=` value or a JAX array, and what to commit the result to, if anything."""
    if isinstance(where, jax.core.Tracer):
        return CPU if has_cpu() else None, None  # An uncommitted array can join any computation.
    if isinstance(where, jax.Array):
        device, *others = where.sharding.device_set
        if others:
            return CPU if has_cpu() else None, None
        return _our_device(device), device if getattr(where, "committed", True) else None
    if isinstance(where, jax.sharding.Sharding):
        if not isinstance(where, jax.sharding.SingleDeviceSharding):
            return None, JaxSpread(where)
        (where,) = where.device_set
    if isinstance(where, jax.Device):
        return _our_device(where), where
    if hasattr(where, "nse"):  # A sparse array.
        return locate(where.data)
    device = Device(where)
    # Beside an accelerator, only a committed array stays on the CPU.
    return device, jax_device(CPU) if device == CPU and jax.default_backend() != "cpu" else None


class JaxSpread(Spread):
    def __init__(self, sharding: Any) -> None:
        self._sharding = sharding

    def holds(self, array: Any) -> bool:
        return not isinstance(array, jax.core.Tracer) and bool(array.sharding == self._sharding)

    def shards(self, shape: tuple[int, ...]) -> list[Shard]:
        try:
            self._sharding.shard_shape(shape)
            indices = self._sharding.addressable_devices_indices_map(shape)
        except (ValueError, IndexError) as error:
            raise LayoutError(f"Shape {shape} cannot be spread by {self._sharding}: {error}") from None
        return [Shard(index, _our_device(device), device) for device, index in indices.items()]

    def assemble(self, shape: tuple[int, ...], parts: list[Any]) -> Any:
        return jax.make_array_from_single_device_arrays(shape, self._sharding, parts)
