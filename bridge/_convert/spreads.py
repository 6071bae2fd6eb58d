"""A placement over several devices, each of which gets only its own part of a tensor."""

from typing import Any, NamedTuple

from bridge.core.device import Device


class Shard(NamedTuple):
    slices: tuple[slice, ...]
    device: Device
    placement: object  # The target's own name for the device.


class Spread:
    """What a target's `locate` gives for such a placement."""

    def holds(self, array: Any) -> bool:
        """Whether one of the target's own tensors is placed so already."""
        raise NotImplementedError

    def shards(self, shape: tuple[int, ...]) -> list[Shard]:
        """The parts that belong to this process."""
        raise NotImplementedError

    def assemble(self, shape: tuple[int, ...], parts: list[Any]) -> Any:
        """The whole, from one of the target's tensors for each shard."""
        raise NotImplementedError
