"""Runs a function on tensors that have no data, and leaves its modules as they were."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from bridge._convert.containers import map_leaves
from bridge._frameworks.autodiff.callee import Function, Spec
from bridge._frameworks.autodiff.probes import probe
from bridge._frameworks.torch.state import Journal

_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


def has_data(tensors: Sequence[Any]) -> bool:
    for tensor in tensors:
        if type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH or tensor.is_meta:
            return False
    return True


class _Replacing(torch.overrides.TorchFunctionMode):
    """Replaces each real tensor that the function uses, such as a weight, so that none is changed.

    It adds to `generators` those that the function passes to PyTorch.
    """

    def __init__(self, stand_in: Callable[[Any], Any], generators: list[Any]) -> None:
        super().__init__()
        self.stand_in, self.generators = stand_in, generators

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves((args, kwargs or {}), self._replaced)
        return func(*args, **kwargs)

    def _replaced(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Generator) and leaf not in self.generators:
            self.generators.append(leaf)
        return self.stand_in(leaf) if torch.is_tensor(leaf) else leaf


@contextlib.contextmanager
def _fake_tensors(generators: list[Any]) -> Iterator[dict[int, Any]]:
    """Gives each real tensor that has been used, with its stand-in."""
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

    mode = FakeTensorMode(allow_non_fake_inputs=True)
    used: dict[int, Any] = {}

    def stand_in(tensor: Any) -> Any:
        if isinstance(tensor, FakeTensor) or tensor.is_meta:
            return tensor
        if id(tensor) not in used:
            fake = mode.from_tensor(tensor)
            used[id(tensor)] = tensor, fake, fake._version
        return used[id(tensor)][1]

    with mode, _Replacing(stand_in, generators):
        yield used


@probe
def has_fake_tensors() -> bool:
    """Unlike meta tensors they have a device, so they follow autocast and can be moved."""
    real = torch.ones(2, device="cpu")
    with _fake_tensors([]) as used:
        shape = (real.add_(1) + torch.empty(3, 1, device="cpu")).shape
    return shape == (3, 2) and real.tolist() == [1, 1] and len(_written(used)) == 1


def _written(used: dict[int, Any]) -> list[Any]:
    return [real for real, fake, version in used.values() if fake._version != version]


def run_without_data(function: Function, specs: Sequence[Spec]) -> tuple[list[Any], list[Any]]:
    """The results, and the real tensors and generators that the function would have changed."""
    generators: list[Any] = []
    with contextlib.ExitStack() as stack:
        journal = Journal()
        stack.callback(journal.undo)
        stack.enter_context(journal.watching(values=False))
        if has_fake_tensors():
            used = stack.enter_context(_fake_tensors(generators))
        else:
            used, specs = {}, [spec._replace(device="meta") for spec in specs]
            stack.enter_context(torch.device("meta"))
            stack.enter_context(_Replacing(lambda x: x.to("meta"), generators))
        results = function(
            [torch.empty(s.shape, dtype=getattr(torch, s.dtype.name), device=s.device) for s in specs]
        )
    return results, [*_written(used), *generators]
