"""Makes a foreign function appear in PyTorch's autograd and in torch.func."""

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from bridge._frameworks.autodiff.operation import Derivative, Mapped, Operation, Recording
from bridge._frameworks.torch import transforms
from bridge._frameworks.torch.callee import Callee
from bridge._frameworks.torch.operator import execute
from bridge._frameworks.torch.tapes import is_inexact, strided

__all__ = ["Callee", "call"]


def _has_tangent(tensor: Any) -> bool:
    return unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def call(operation: Operation, operands: Sequence[Any]) -> Sequence[Any]:
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise NotImplementedError(f"torch.jit.trace cannot record {operation.name}. Use torch.compile.")
    if (older := transforms.older_vmap()) and any(batched := list(map(older[0], operands))):
        return list(older[1](functools.partial(call, Mapped(operation, batched)), operands))
    innermost = transforms.innermost()
    transform = "other" if innermost is None else innermost(operands)
    if transform == "Functionalize" and (below := transforms.below_functionalize()):
        return list(below(functools.partial(call, operation), operands))
    apply: Any = _Transformable.apply if transform else _Differentiable.apply
    if transform == "Vmap":
        wanted = []  # Its rule comes back here, with the whole batch.
    elif transform or any(map(_has_tangent, operands)):
        # A tensor does not tell whether an outer transform is differentiating it.
        wanted = [position for position, operand in enumerate(operands) if is_inexact(operand)]
    else:
        wanted = [
            at for at, operand in enumerate(operands) if operand.requires_grad and torch.is_grad_enabled()
        ]
    if not wanted:
        return list(apply(operation, *operands)) if transform else execute(operation, operands)
    forward = Recording(operation, len(operands), tuple(wanted))
    outputs = apply(forward, *operands)
    # The outputs are saved for the backward pass, and the caller may write to its results.
    return [output.clone() for output in outputs[: len(outputs) - forward.state_count]]


def _save(ctx: Any, forward: Operation, operands: Sequence[Any], outputs: Sequence[Any]) -> None:
    ctx.set_materialize_grads(False)
    if not isinstance(forward, Recording):
        return
    # Autograd drops what is saved when it has no more use for it, so a saved tensor holds the tape.
    holder: Any = torch.empty(0, device="cpu")
    holder.tape = forward.take_tape()
    ctx.forward_pass, ctx.tape = forward, holder.tape and weakref.ref(holder.tape)
    ctx.save_for_backward(*operands, *outputs, holder)
    ctx.save_for_forward(*operands, *outputs, holder)


def _derive(ctx: Any, saved: Sequence[Any], given: Sequence[Any], is_tangent: bool) -> tuple[Any, ...]:
    forward = ctx.forward_pass
    operands, outputs = saved[: forward.arity], [output.detach() for output in saved[forward.arity :]]
    results = outputs[: len(outputs) - forward.state_count]
    seeds = {
        at: strided(seed)
        for at, seed in enumerate(given if is_tangent else given[: len(results)])
        if seed is not None and is_inexact(seed)
    }
    if is_tangent:
        sought = tuple(at for at, result in enumerate(results) if is_inexact(result))
    else:
        sought = tuple(at for at in forward.wanted if ctx.needs_input_grad[at + 1])
    like, found = outputs if is_tangent else operands, {}
    if seeds and sought:
        wanted, seeded = (tuple(seeds), sought) if is_tangent else (sought, tuple(seeds))
        derivative = Derivative(forward, ctx.tape and ctx.tape(), wanted, seeded, is_tangent)
        found = dict(zip(sought, call(derivative, [*operands, *outputs, *seeds.values()]), strict=True))
    return tuple(found[at].to(tensor.device) if at in found else None for at, tensor in enumerate(like))


class _Differentiable(torch.autograd.Function):
    """PyTorch applies a Function of this older form several times faster, but torch.func refuses it."""

    @staticmethod
    def forward(ctx: Any, operation: Operation, *operands: Any) -> Any:
        outputs = tuple(execute(operation, operands, shared=True))
        _save(ctx, operation, operands, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, *_derive(ctx, ctx.saved_tensors[:-1], gradients, False)

    @staticmethod
    def jvp(ctx: Any, _operation: None, *tangents: Any) -> Any:
        with (transforms.forward_mode_on() or contextlib.nullcontext)():
            return _derive(ctx, [unpack_dual(each).primal for each in ctx.saved_tensors[:-1]], tangents, True)  # type: ignore[no-untyped-call]


class _Transformable(_Differentiable):
    @staticmethod
    def forward(operation: Operation, *operands: Any) -> Any:  # type: ignore[override]
        return tuple(execute(operation, operands, shared=isinstance(operation, Recording)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(info: Any, in_dims: Any, operation: Operation, *operands: Any) -> Any:
        if info.batch_size == 0:
            raise ValueError(f"vmap needs at least one item to call {operation.name}.")
        axes = in_dims[1:]
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(operands, axes, strict=True)]
        results = tuple(call(Mapped(operation, [axis is not None for axis in axes]), moved))
        return results, (0,) * len(results)
