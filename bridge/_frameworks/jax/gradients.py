"""Makes a foreign function a JAX primitive, with a rule for each transformation."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from bridge import _frameworks
from bridge._convert.convert import as_tensor
from bridge._frameworks.autodiff.callee import Spec
from bridge._frameworks.autodiff.extents import LARGE_PROBE, symbolic_specs
from bridge._frameworks.autodiff.operation import Derivative, Mapped, Operation, Recording
from bridge._frameworks.autodiff.turns import Turn, note_use_of_jax
from bridge._frameworks.jax import callbacks
from bridge._frameworks.jax.callee import Callee, as_array, conjugate, is_inexact
from bridge._frameworks.jax.devices import CPU
from bridge._frameworks.jax.meshes import alike, placement_of, result_type
from bridge.core.dtype import dtype, in_numpy
from bridge.core.errors import SpecError

__all__ = ["Callee", "call"]


@dataclasses.dataclass(eq=False, repr=False)
class _Node:
    operation: Operation

    def __repr__(self) -> str:
        return self.operation.name


_primitive = Primitive("bridge_call")
_primitive.multiple_results = True


def call(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    note_use_of_jax()
    operation.call.has_narrow_integers = not jax.config.jax_enable_x64
    return _bind(operation, alike(operands))


def _bind(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    return list(_primitive.bind(*operands, node=_Node(operation)))


def _evaluate(*operands: Any, node: _Node) -> list[Any]:
    operation = node.operation
    arrays = [operand if isinstance(operand, jax.Array) else jnp.asarray(operand) for operand in operands]
    if not all(array.is_fully_addressable for array in arrays):
        # Only the compiler can gather shards from other processes.
        return list(jax.jit(lambda *sharded: _bind(operation, sharded))(*arrays))
    tensors = list(map(as_tensor, arrays))  # This waits for them, which may take another call's turn.
    with Turn(operation.callee):
        results = operation.run(tensors, operation.callee.receive)
        copies = [_copied(operation, result) for result in results]
    placement = placement_of(arrays)
    return [array if array.sharding == placement else jax.device_put(array, placement) for array in copies]


def _copied(operation: Operation, result: Any) -> Any:
    tensor = as_tensor(result)
    return as_array(tensor, copy=True) if tensor.device == CPU else as_array(operation.callee.copy(result))


def _describe(*operands: Any, node: _Node) -> list[Any]:
    operation = node.operation
    device = "cuda" if operation.callee.writes_on_cuda and jax.default_backend() == "gpu" else "cpu"

    def give_up(symbol: Any) -> None:
        raise SpecError(
            f"The shapes of {operation.name}'s results are not in proportion to the symbol {symbol}."
        )

    specs = [Spec(operand.shape, dtype(operand.dtype), device) for operand in operands]
    return [
        result_type(operands, spec.shape, jax.dtypes.canonicalize_dtype(in_numpy(spec.dtype)))
        for spec in symbolic_specs(operation, specs, lambda _: LARGE_PROBE, give_up)
    ]


def _jvp(operands: Any, tangents: Any, *, node: _Node) -> Any:
    seeds = {
        position: tangent
        for position, tangent in enumerate(tangents)
        if type(tangent) is not ad.Zero and is_inexact(operands[position])
    }
    forward = Recording(node.operation, len(operands), tuple(seeds))
    outputs = _bind(forward, operands)
    results, tape = outputs[: len(outputs) - forward.state_count], forward.take_tape()
    seeded = tuple(position for position, result in enumerate(results) if is_inexact(result))
    found = {}
    if seeds and seeded:
        tangent = Derivative(forward, tape, forward.wanted, seeded, is_tangent=True)
        pushed = _bind(tangent, [*operands, *map(jax.lax.stop_gradient, outputs), *seeds.values()])
        found = dict(zip(seeded, pushed, strict=True))
    return results, [found[at] if at in found else _no_tangent(result) for at, result in enumerate(results)]


def _no_tangent(array: Any) -> Any:
    return ad.Zero((jax.typeof if hasattr(jax, "typeof") else jax.core.get_aval)(array).to_tangent_aval())


def _transpose(cotangents: Any, *operands: Any, node: _Node) -> list[Any]:
    operation = node.operation
    if not operation.derived:
        raise NotImplementedError(f"JAX cannot transpose {node}, which it does not know to be linear.")
    seeds = {at: conjugate(seed) for at, seed in enumerate(cotangents) if type(seed) is not ad.Zero}
    linear = tuple(at for at, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    if not seeds:
        return [None] * len(operands)
    if isinstance(operation, Derivative) and operation.is_tangent:
        first, seeded = len(operands) - len(operation.wanted), tuple(operation.seeded[at] for at in seeds)
        wanted = tuple(operation.wanted[at - first] for at in linear)
        gradient = Derivative(operation.forward, operation.tape, wanted, seeded)
        given = list(operands[:first])
    else:
        # Any other derivative is linear in its seeds too, so its gradient is the same wherever they are.
        gradient = Derivative(Recording(operation, len(operands), linear), None, linear, tuple(seeds))
        given = [ad.zeros_like_aval(x.aval) if at in linear else x for at, x in enumerate(operands)]
    found = dict(zip(linear, map(conjugate, _bind(gradient, alike([*given, *seeds.values()]))), strict=True))
    return list(map(found.get, range(len(operands))))


def _batch(operands: Any, axes: Any, *, node: _Node) -> Any:
    batched = {at: jnp.moveaxis(operands[at], axis, 0) for at, axis in enumerate(axes) if axis is not None}

    def on(operation: Operation, items: dict[int, Any]) -> list[Any]:
        return _bind(operation, alike([items.get(at, operand) for at, operand in enumerate(operands)]))

    if next(iter(batched.values())).shape[0] == 0:
        results = jax.lax.map(lambda items: on(node.operation, items), batched)
    else:
        results = on(Mapped(node.operation, [axis is not None for axis in axes]), batched)
    return results, [0] * len(results)


def _never_recompute(_policy: Any, unknown: Any, available: Any, equation: Any) -> Any:
    """Under jax.checkpoint, saves the results: a second run could draw other random numbers."""
    count = len(equation.outvars)
    if not any(unknown):
        return equation, None, [False] * count, [False] * count, []
    residuals = [variable for variable, there in zip(equation.invars, available, strict=True) if not there]
    return None, equation, [True] * count, [True] * count, residuals


def _register_checkpoint_rule() -> None:
    sample = Primitive("bridge_sample")
    sample.def_abstract_eval(lambda: jax.core.ShapedArray((), jnp.float32))
    try:
        from jax.interpreters.partial_eval import partial_eval_jaxpr_custom_rules as rules

        rules[sample] = _never_recompute
        traced = jax.make_jaxpr(jax.value_and_grad(jax.checkpoint(lambda x: x * sample.bind())))(1.0)
    except Exception:
        return
    if str(traced).count(sample.name) == 1:
        rules[_primitive] = _never_recompute


def _let_caches_forget_nodes() -> None:
    """JAX would keep the last 2,048, each with its constants and its tape. Older releases keep none."""
    with contextlib.suppress(Exception):
        from jax._src.util import weakref_cache_key_types

        weakref_cache_key_types.add(_Node)


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_describe)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(
    _primitive, lambda context, *operands, node: callbacks.lower(context, operands, node.operation)
)
if _frameworks.use_private_calls:
    _register_checkpoint_rule()
    _let_caches_forget_nodes()
