"""Runs and differentiates a function that is written in TensorFlow."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from bridge._convert.convert import to
from bridge._frameworks.autodiff import callee
from bridge._frameworks.autodiff.callee import NO_SCOPE, Function, Positions, Spec, disconnected
from bridge._frameworks.autodiff.operation import Operation
from bridge._frameworks.autodiff.turns import Turn
from bridge.core.dtype import dtype

# tf.vectorized_map traces a graph on every call, which takes as long as a loop over this many items.
_FEWEST_TO_VECTORIZE = 128


def inexact(tensors: Sequence[Any]) -> Positions:
    return tuple(
        at for at, tensor in enumerate(tensors) if tensor.dtype.is_floating or tensor.dtype.is_complex
    )


def tf_dtype(spec: Spec) -> Any:
    return tf.as_dtype(spec.dtype.name)


def _spec_of(tensor: Any) -> Spec:
    return Spec(tuple(tensor.shape), dtype(tensor.dtype))


class _Tape(callee.Tape):
    def __init__(self, tape: Any, inputs: dict[int, Any], results: list[Any], is_derivative: bool) -> None:
        self.tape, self.inputs, self.results, self.is_derivative = tape, inputs, results, is_derivative

    def pull(self, seeds: dict[int, Any], wanted: Positions, nested: bool) -> list[Any]:
        inputs = [self.inputs[position] for position in wanted]
        results = [self.results[position] for position in seeds]
        given = [tf.cast(seed, result.dtype) for seed, result in zip(seeds.values(), results, strict=True)]
        with (
            tf.GradientTape(persistent=True, watch_accessed_variables=False) if nested else NO_SCOPE as check
        ):
            if check is not None:
                check.watch(given)
            found = self.tape.gradient(results, inputs, given)
            found = [value if value is None else tf.convert_to_tensor(value) for value in found]
        if not self.is_derivative and all(value is None for value in found):
            every_result = [self.results[position] for position in inexact(self.results)]
            if not _connects(self.tape, every_result, list(self.inputs.values())):
                raise disconnected()
        for value in found if nested else ():
            if value is not None and not _connects(check, [value], given) and value.numpy().any():
                raise callee.only_once()
        return [tf.zeros_like(x) if value is None else value for x, value in zip(inputs, found, strict=True)]


def _connects(tape: Any, results: list[Any], inputs: list[Any]) -> bool:
    return any(value is not None for value in tape.gradient(results, inputs))


def _traced(call: Any, specs: Sequence[Spec]) -> Any:
    inputs = [tf.TensorSpec(spec.shape, tf_dtype(spec)) for spec in specs]
    return tf.function(lambda *tensors: call(tensors), autograph=False).get_concrete_function(*inputs)


def _state_in(traced: Any) -> list[Any]:
    return [each for each in traced.variables if not each.trainable and each.dtype != tf.string]


def _state_of(call: Any) -> list[Any]:
    """Only a trace shows a function's variables, so none is known of one that cannot be traced."""
    if call.state is None:
        with contextlib.suppress(Exception):
            return _state_in(_traced(call, [Spec(tuple(s), dtype(each)) for s, each in call.operand_types]))
    return call.state or []


def _assign(variables: Sequence[Any], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=False):
        variable.assign(tf.cast(value, variable.dtype))


class Callee(callee.Callee):
    """Its state is the variables that are not trained, such as batch statistics and Keras's random seeds."""

    differentiates = True

    def prepare(self, call: Any, operands: Sequence[Any]) -> None:
        call.operand_types = [(operand.shape, operand.dtype) for operand in operands]

    def receive(self, tensor: Any) -> Any:
        return to(tensor, "tensorflow")

    def copy(self, tensor: Any) -> Any:
        return tf.convert_to_tensor(tensor)  # Only a variable can change.

    def ones_like(self, tensor: Any) -> Any:
        return tf.ones_like(tensor)

    def unstack(self, tensor: Any) -> Sequence[Any]:
        return list(tf.unstack(tensor))

    def stack(self, tensors: Sequence[Any]) -> Any:
        return tf.stack(tensors)

    def vectorized(
        self, operation: Operation, inputs: list[Any], batched: Sequence[bool], nested: bool
    ) -> Any:
        items = {at: tensor for at, tensor in enumerate(inputs) if batched[at]}
        if operation is operation.call and len(inputs[batched.index(True)]) >= _FEWEST_TO_VECTORIZE:

            @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
            def apply(item: dict[int, Any]) -> list[Any]:
                return list(operation.apply([item.get(at, tensor) for at, tensor in enumerate(inputs)]))

            with contextlib.suppress(Exception):
                return tf.vectorized_map(apply, items, fallback_to_while_loop=False, warn=False)
        return None

    def record(
        self, function: Function, inputs: list[Any], wanted: Positions, is_derivative: bool
    ) -> callee.Tape:
        watched = {position: tf.identity(inputs[position]) for position in wanted}
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(list(watched.values()))
            results = function([watched.get(position, tensor) for position, tensor in enumerate(inputs)])
            return _Tape(tape, watched, list(map(tf.convert_to_tensor, results)), is_derivative)

    def infer(self, call: Any, specs: Sequence[Spec]) -> list[Spec]:
        traced = _traced(call, specs)
        if call.state is None:
            call.state = _state_in(traced)
        results = traced.structured_outputs
        if not all(result.shape.is_fully_defined() for result in results):
            raise ValueError(
                f"Their shapes, {[str(result.shape) for result in results]}, depend on the data."
            )
        return list(map(_spec_of, results))

    def state_specs(self, call: Any) -> list[Spec]:
        call.state = _state_of(call)
        return list(map(_spec_of, call.state))

    def noting(self, call: Any) -> contextlib.AbstractContextManager[list[Any]]:
        return contextlib.nullcontext(list(map(tf.convert_to_tensor, call.state or ())))

    def starting_from(self, call: Any, state: list[Any]) -> contextlib.AbstractContextManager[Any]:
        _assign(call.state or (), state)
        return NO_SCOPE

    @contextlib.contextmanager
    def undoing(self, call: Any) -> Iterator[Any]:
        with Turn(self):
            variables = _state_of(call)
            now = list(map(tf.convert_to_tensor, variables))
            try:
                yield NO_SCOPE
            finally:
                _assign(variables, now)
