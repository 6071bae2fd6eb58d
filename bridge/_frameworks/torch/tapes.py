"""Forward passes that PyTorch has recorded."""

import threading
from collections.abc import Sequence
from typing import Any

import torch

from bridge._frameworks.autodiff.callee import Function, Positions, Tape, disconnected, only_once
from bridge._frameworks.torch.state import gradients_kept


class _ThisThread(threading.local):
    is_in_vmap = False  # In one that we began, and would replace with a loop if anything raised.


this_thread = _ThisThread()


def is_inexact(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def strided(tensor: Any) -> Any:
    return tensor if tensor.layout is torch.strided else tensor.to_dense()


def _graph_of(results: Sequence[Any]) -> set[Any]:
    waiting: list[Any] = [getattr(result, "grad_fn", None) for result in results]
    seen: set[Any] = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return seen


def _custom_among(nodes: set[Any]) -> list[Any]:
    return [node for node in nodes if isinstance(node, torch.autograd.function.BackwardCFunction)]


def _refuse_detached(gradients: Sequence[Any], _seeds: Sequence[Any]) -> None:
    if any(each is not None and not each.requires_grad and each.any() for each in gradients):
        raise only_once()


class AutogradTape(Tape):
    def __init__(self, function: Function, inputs: list[Any], wanted: Positions, is_derivative: bool) -> None:
        self.is_derivative = is_derivative
        with torch.enable_grad():
            # One that has a history belongs to an outer tape too. Our gradients end at a view of it.
            self.inputs = {
                at: x.view_as(x) if (x := inputs[at]).requires_grad else x.detach().requires_grad_()
                for at in wanted
            }
            self.results = function([self.inputs.get(at, tensor) for at, tensor in enumerate(inputs)])
        self.graph: set[Any] | None = None

    def pull(self, seeds: dict[int, Any], wanted: Positions, nested: bool) -> list[Any]:
        if self.graph is None:
            self.graph = _graph_of(self.results)
        inputs, custom = [self.inputs[position] for position in wanted], _custom_among(self.graph)
        # PyTorch leaves this node unconnected to the inputs, so their gradients would come out as zeros.
        if self.is_derivative and any(node.name() == "torch::autograd::Error" for node in self.graph):
            raise only_once()
        if nested and custom and this_thread.is_in_vmap:
            raise only_once()
        live = [position for position in seeds if getattr(self.results[position], "requires_grad", False)]
        results = [self.results[position] for position in live]
        # A hook may keep a gradient, and a custom backward may write to one.
        given = [seeds[position].clone() for position in live]
        found: Sequence[Any] = [None] * len(inputs)
        if live and nested:
            hooks = [node.register_hook(_refuse_detached) for node in custom]
            try:
                given = [
                    seed if seed.requires_grad or not custom else seed.requires_grad_() for seed in given
                ]
                found = torch.autograd.grad(results, inputs, given, True, True, allow_unused=True)
            finally:
                for hook in hooks:
                    hook.remove()
        elif live and any(node.name() == "CheckpointFunctionBackward" for node in custom):
            with gradients_kept([*inputs, *self._leaves()]):  # A reentrant checkpoint refuses autograd.grad.
                torch.autograd.backward(results, given, retain_graph=True)
                found = [tensor.grad for tensor in inputs]
        elif live:
            found = torch.autograd.grad(results, inputs, given, True, allow_unused=True)
        if not self.is_derivative and all(value is None for value in found) and not self._is_connected():
            raise disconnected()
        return [
            torch.zeros_like(x) if value is None else strided(value)
            for x, value in zip(inputs, found, strict=True)
        ]

    def _leaves(self) -> list[Any]:
        return [node.variable for node in self.graph or () if hasattr(node, "variable")]

    def _is_connected(self) -> bool:
        reached = {*map(id, self._leaves()), *map(id, self.graph or ())}
        return any(id(tensor) in reached or id(tensor.grad_fn) in reached for tensor in self.inputs.values())


class FunctionalTape(Tape):
    """For use inside torch.vmap. It raises wherever it could go wrong, and a loop then takes over."""

    def __init__(self, function: Function, inputs: list[Any], wanted: Positions, is_derivative: bool) -> None:
        def split(own: dict[int, Any]) -> Any:
            results = function([own.get(at, tensor) for at, tensor in enumerate(inputs)])
            if not is_derivative and not any(result.requires_grad for result in results):
                raise disconnected()
            self.is_custom = bool(_custom_among(_graph_of(results)))
            return {at: result for at, result in enumerate(results) if is_inexact(result)}, results

        with torch.enable_grad():
            found: Any = torch.func.vjp(split, {at: inputs[at] for at in wanted}, has_aux=True)
        self.inexact, self.pullback, self.results = found

    def pull(self, seeds: dict[int, Any], wanted: Positions, nested: bool) -> list[Any]:
        if nested and self.is_custom:
            raise only_once()
        every = {
            at: seeds[at].to(x.dtype, copy=True) if at in seeds else torch.zeros_like(x)
            for at, x in self.inexact.items()
        }
        (gradients,) = self.pullback(every, create_graph=nested)
        return [gradients[position] for position in wanted]
