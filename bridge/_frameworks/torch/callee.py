"""Runs and differentiates a function that is written in PyTorch."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from bridge._convert.convert import to
from bridge._frameworks.autodiff import callee
from bridge._frameworks.autodiff.callee import NO_SCOPE, Function, Positions, Spec, Tape
from bridge._frameworks.autodiff.operation import Operation
from bridge._frameworks.autodiff.turns import Turn
from bridge._frameworks.torch.shapes import has_data, run_without_data
from bridge._frameworks.torch.state import (
    Journal,
    random_state,
    random_state_bytes,
    set_random_state,
    uncompiled,
)
from bridge._frameworks.torch.tapes import AutogradTape, FunctionalTape, this_thread
from bridge.core.dtype import dtype


def spec_of(tensor: Any) -> Spec:
    return Spec(tuple(tensor.shape), dtype(tensor.dtype), "cpu" if tensor.is_meta else str(tensor.device))


def _value_of(held: Any) -> Any:
    return held.get_state() if isinstance(held, torch.Generator) else held.detach().clone()


class Callee(callee.Callee):
    """Its state is that of the random generators, and the tensors to which it writes."""

    differentiates = copies_arguments = True
    writes_on_cuda = bool(torch.version.cuda)
    # Whether torch.vmap took the function the last time, so that another try needs no journal.
    vectorizes = False

    def scope(self, operands: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        return torch.inference_mode(False) if torch.is_inference_mode_enabled() else NO_SCOPE

    def receive(self, tensor: Any) -> Any:
        return to(tensor, "torch", share_readonly=True)

    def argument(self, tensor: Any, widen: bool = False) -> Any:
        # PyTorch cannot mark a tensor read-only, and does not count every write.
        return tensor.long() if widen and tensor.dtype is torch.int32 else tensor.clone()

    def copied_argument(self, tensor: Any, widen: bool) -> Any:
        own = to(tensor, "torch", copy=True)
        return own.long() if widen and own.dtype is torch.int32 else own

    def copy(self, tensor: Any) -> Any:
        return (tensor if torch.is_tensor(tensor) else self.receive(tensor)).clone()

    def ones_like(self, tensor: Any) -> Any:
        return torch.ones_like(tensor)

    def unstack(self, tensor: Any) -> Sequence[Any]:
        return list(tensor)

    def stack(self, tensors: Sequence[Any]) -> Any:
        return torch.stack(list(tensors))

    def vectorized(
        self, operation: Operation, inputs: list[Any], batched: Sequence[bool], nested: bool
    ) -> Any:
        # A pass that is recorded item by item needs a random state for each.
        randomness = "different" if operation.is_plain else "error"
        axes = tuple(0 if each else None for each in batched)
        mapped = torch.vmap(lambda *item: operation.apply(list(item), nested), axes, randomness=randomness)
        journal, random, was_in_vmap = Journal(), random_state(), this_thread.is_in_vmap
        try:
            this_thread.is_in_vmap = True
            with NO_SCOPE if self.vectorizes else journal.watching():
                outputs = mapped(*inputs)
        except Exception:
            outputs = None
            journal.undo()
            if not torch.equal(random, random_state()):
                set_random_state(random)
        finally:
            this_thread.is_in_vmap = was_in_vmap
        self.vectorizes = outputs is not None
        return outputs

    def record(self, function: Function, inputs: list[Any], wanted: Positions, is_derivative: bool) -> Tape:
        return (FunctionalTape if this_thread.is_in_vmap else AutogradTape)(
            function, inputs, wanted, is_derivative
        )

    def infer(self, call: Any, specs: Sequence[Spec]) -> list[Spec]:
        if not has_data([torch.empty(0, device="cpu")]):
            # PyTorch is tracing a call that led here, and would record this run as part of it.
            with ThreadPoolExecutor(1) as elsewhere:
                return elsewhere.submit(self.infer, call, specs).result()
        results, written = run_without_data(call, specs)
        if call.state is None:
            call.state = written
        return [Spec(tuple(result.shape), dtype(result.dtype)) for result in results]

    def state_specs(self, call: Any) -> list[Spec]:
        held = (each if torch.is_tensor(each) else each.get_state() for each in call.state or ())
        return [Spec((random_state_bytes(),), dtype("uint8")), *map(spec_of, held)]

    @contextlib.contextmanager
    def noting(self, call: Any) -> Iterator[list[Any]]:
        with Turn(self), uncompiled():
            state = [random_state(), *map(_value_of, call.state or ())]
            yield state
            # Zeros say that it drew no numbers. A second run then leaves the generators to other threads.
            if torch.equal(state[0], random_state()):
                state[0] = torch.zeros_like(state[0])

    @contextlib.contextmanager
    def starting_from(self, call: Any, state: list[Any]) -> Iterator[None]:
        random, *values = state
        with contextlib.ExitStack() as afterwards:
            for held, value in zip(call.state or (), values, strict=False):
                if isinstance(held, torch.Generator):
                    afterwards.callback(held.set_state, held.get_state())
                    held.set_state(value.cpu().clone())
                else:
                    with torch.no_grad():
                        held.copy_(value)
            if not this_thread.is_in_vmap and random.any():
                afterwards.callback(set_random_state, random_state())
                set_random_state(random)
            yield

    @contextlib.contextmanager
    def undoing(self, call: Any) -> Iterator[Any]:
        journal = Journal()
        with Turn(self):
            try:
                yield journal.watching()
            finally:
                journal.undo()

    def agree(self, again: Any, before: Any) -> bool:
        is_same = torch.is_tensor(again) and again.dtype is before.dtype and again.device == before.device
        return (is_same and torch.equal(again, before)) or super().agree(again, before)
