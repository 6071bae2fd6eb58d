"""Where a call's operands and results lie among JAX's devices. The function always sees whole arrays."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

_HAS_TYPES = hasattr(jax, "typeof")


def _varying(kind: Any) -> frozenset[Any]:
    """The axes of a shard_map along which an array of that type differs."""
    return frozenset(
        kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else getattr(kind, "vma", ())
    )


def alike(operands: Sequence[Any]) -> list[Any]:
    """Each in whole, and varying wherever any does. JAX then sums and splits their gradients."""
    if not _HAS_TYPES:
        return list(operands)
    kinds = list(map(jax.typeof, operands))
    axes, found = frozenset().union(*map(_varying, kinds)), []
    for operand, kind in zip(operands, kinds, strict=True):
        if any(kind.sharding.spec):
            operand = jax.sharding.reshard(operand, NamedSharding(kind.sharding.mesh, PartitionSpec()))
        if missing := tuple(axes - _varying(kind)):
            operand = (
                jax.lax.pcast(operand, missing, to="varying")
                if hasattr(jax.lax, "pcast")
                else jax.lax.pvary(operand, missing)
            )
        found.append(operand)
    return found


def result_type(operands: Sequence[Any], shape: tuple[Any, ...], element: Any) -> Any:
    if not _HAS_TYPES:
        return jax.core.ShapedArray(shape, element)
    like = next((kind for kind in operands if not kind.sharding.mesh.empty), operands[0])
    whole = NamedSharding(like.sharding.mesh, PartitionSpec(*[None] * len(shape)))
    return like.update(shape=shape, dtype=element, weak_type=False, sharding=whole)


def placement_of(arrays: Sequence[Any]) -> Any:
    """The sharding for the results of an eager call."""
    for array in arrays:
        if isinstance(array.sharding, NamedSharding):
            return NamedSharding(array.sharding.mesh, PartitionSpec())
    like = next((array for array in arrays if getattr(array, "committed", True)), arrays[0])
    return jax.sharding.SingleDeviceSharding(min(like.devices(), key=lambda device: device.id))
