"""Runs and differentiates a function that is written in JAX."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy

from bridge._convert.convert import as_tensor, to
from bridge._frameworks.autodiff import callee
from bridge._frameworks.autodiff.callee import NO_SCOPE, Function, Positions, Spec
from bridge._frameworks.autodiff.operation import Operation
from bridge._frameworks.autodiff.turns import PATIENCE_SECONDS, note_use_of_jax
from bridge._frameworks.jax.custom_call import is_on_spare_device, on_this_thread
from bridge._frameworks.jax.devices import CPU
from bridge._frameworks.jax.receiving import computes_in, enable_x64
from bridge.core.dtype import dtype, in_numpy

_WIDE = frozenset(map(dtype, ("float64", "complex128")))
_JITTED = type(jax.jit(abs))
# A compiled forward pass copies the inputs that it keeps. Past this many elements, that costs more than
# compiling saves.
_MOST_TO_COMPILE = 1 << 20

Pullback = Callable[[dict[int, Any]], dict[int, Any]]


def conjugate(array: Any) -> Any:
    """Turns JAX's complex gradients into those of the other frameworks, and back."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def as_array(tensor: Any, copy: bool | None = None) -> Any:
    """In a dtype that JAX computes in."""
    tensor = as_tensor(tensor)
    if tensor.device == CPU:
        return to(tensor, "jax", dtype="auto", copy=copy)
    if computes_in(tensor.dtype) is not tensor.dtype:
        # The host narrows it, and checks that each integer fits.
        return to(to(tensor, "numpy", dtype=computes_in(tensor.dtype)), "jax", device=tensor.device)
    return jnp.copy(to(tensor, "jax")) if copy else to(tensor, "jax")


def _pull(pullback: Any, results: Any, seeds: dict[int, Any]) -> Any:
    leaves, structure = jax.tree.flatten(results)

    def seed(position: int, result: Any) -> Any:
        if not is_inexact(result):
            return numpy.zeros(result.shape, jax.dtypes.float0)
        if position not in seeds:
            return jnp.zeros(result.shape, result.dtype)
        return conjugate(seeds[position]).astype(result.dtype)

    (gradients,) = pullback(structure.unflatten(map(seed, range(len(leaves)), leaves)))
    return {position: conjugate(gradient) for position, gradient in gradients.items()}


class _Tape(callee.Tape):
    def __init__(self, results: list[Any], pullback: Pullback) -> None:
        self.results, self.pullback = results, pullback

    def pull(self, seeds: dict[int, Any], wanted: Positions, nested: bool) -> list[Any]:
        gradients = self.pullback(seeds)
        return [gradients[position] for position in wanted]


@jax.tree_util.register_static
class _Backward:
    """What is static in a pullback. It leaves a compiled forward pass beside the residuals."""

    def __init__(self, structure: Any, results: Any) -> None:
        shapes = jax.tree.map(lambda result: jax.ShapeDtypeStruct(result.shape, result.dtype), results)
        self.pull = jax.jit(
            lambda residuals, seeds: on_this_thread(_pull(structure.unflatten(residuals), shapes, seeds))
        )


def _forward(function: Any, structure: Any, at: tuple[tuple[int, int], ...], leaves: list[Any]) -> Any:
    """`at` has each wanted input's position, and its index among the leaves of (args, kwargs)."""

    def call(inputs: dict[int, Any]) -> Any:
        replaced = {index: inputs[position] for position, index in at}
        args, kwargs = structure.unflatten(replaced.get(index, leaf) for index, leaf in enumerate(leaves))
        return function(*args, **kwargs)

    returned, pullback = jax.vjp(call, {position: leaves[index] for position, index in at})
    residuals, static = jax.tree.flatten(pullback)
    return on_this_thread(returned), residuals, _Backward(static, returned)


class Callee(callee.Callee):
    """A JAX function is pure, so it has no state."""

    differentiates = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        # jax.vjp traces on every call. Under jit it does so once, and the pullback comes out as arrays.
        self.forward: Any = None
        self.uncompilable: set[Any] = set()
        self.mapped: dict[tuple[int | None, ...], Any] = {}  # So does jax.vmap.

    def scope(self, operands: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        note_use_of_jax()
        for operand in operands:
            if dtype(operand.dtype) in _WIDE:
                return enable_x64(True)  # type: ignore[no-any-return]
        return NO_SCOPE

    def receive(self, tensor: Any) -> Any:
        return as_array(tensor)

    def receive_copy(self, tensor: Any) -> Any:
        return as_array(tensor, copy=True)

    def argument(self, tensor: Any, widen: bool = False) -> Any:
        # The function may donate it. On the CPU, XLA never writes to memory that it did not allocate.
        return tensor if jax.default_backend() == "cpu" else jnp.copy(tensor)

    def copy(self, tensor: Any) -> Any:
        return jnp.copy(tensor)

    def wait_for(self, results: list[Any]) -> None:
        if not is_on_spare_device():
            return
        # That device computes at once, unless it has to fetch an array through XLA's other threads.
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not all(result.is_ready() for result in results if isinstance(result, jax.Array)):
            if time.monotonic() > deadline:
                raise RuntimeError(
                    "This JAX function is called from inside a compiled program, and XLA has no thread left "
                    "to fetch the arrays that it closes over. Jit the function, or pass them as arguments."
                )
            time.sleep(0.0002)

    def ones_like(self, tensor: Any) -> Any:
        return jnp.ones_like(tensor)

    def unstack(self, tensor: Any) -> Sequence[Any]:
        return list(tensor)

    def stack(self, tensors: Sequence[Any]) -> Any:
        return jnp.stack(tensors)

    def vectorized(
        self, operation: Operation, inputs: list[Any], batched: Sequence[bool], nested: bool
    ) -> Any:
        axes = tuple(0 if each else None for each in batched)
        call, is_the_call = operation.call, operation is operation.call
        try:
            if is_the_call and call.template is None and type(call.function) is _JITTED:
                if axes not in self.mapped:
                    mapped = jax.vmap(call.function, axes)
                    self.mapped[axes] = jax.jit(lambda *arrays: on_this_thread(mapped(*arrays)))
                return call.results(self.mapped[axes](*inputs))
            return jax.vmap(lambda *item: operation.apply(list(item), nested), axes)(*inputs)
        except Exception:
            return None  # It looks at values, or has an error that the loop will raise.

    def record(
        self, function: Function, inputs: list[Any], wanted: Positions, is_derivative: bool
    ) -> callee.Tape:
        chosen = {position: inputs[position] for position in wanted}
        is_jitted = type(getattr(function, "function", None)) is _JITTED
        if is_jitted and sum(array.size for array in inputs) <= _MOST_TO_COMPILE:
            found = self._differentiate_compiled(function, inputs, chosen)
            if found is not None:
                return _Tape(*found)
        results, pullback = jax.vjp(
            lambda own: function([own.get(*pair) for pair in enumerate(inputs)]), chosen
        )
        return _Tape(results, functools.partial(_pull, pullback, results))

    def _differentiate_compiled(
        self, call: Any, inputs: list[Any], chosen: dict[int, Any]
    ) -> tuple[list[Any], Pullback] | None:
        """None if the function has static arguments, which only it can tell from the others."""
        leaves, structure = jax.tree.flatten(call.bind(inputs))
        if structure in self.uncompilable:
            return None
        if self.forward is None:
            self.forward = jax.jit(functools.partial(_forward, call.function), static_argnums=(0, 1))
        try:
            indices = {id(leaf): index for index, leaf in enumerate(leaves)}
            at = tuple((position, indices[id(array)]) for position, array in chosen.items())
            returned, residuals, backward = self.forward(structure, at, leaves)
        except Exception:
            self.uncompilable.add(structure)
            return None
        results = call.results(returned)
        if results and returned is results[0]:
            return results, functools.partial(backward.pull, residuals)
        indices = {id(leaf): index for index, leaf in enumerate(jax.tree.leaves(returned))}
        order = [indices.get(id(result)) for result in results]
        if None in order or len(set(order)) != len(order):
            return None
        return results, lambda seeds: backward.pull(
            residuals, {order[at]: seed for at, seed in seeds.items()}
        )

    def infer(self, call: Any, specs: Sequence[Spec]) -> list[Spec]:
        inputs = [jax.ShapeDtypeStruct(spec.shape, in_numpy(spec.dtype)) for spec in specs]
        results = jax.eval_shape(lambda *arrays: call(arrays), *inputs)
        return [Spec(result.shape, dtype(result.dtype)) for result in results]
