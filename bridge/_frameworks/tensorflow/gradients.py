"""Makes a foreign function appear on TensorFlow's tapes and in its graphs."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from bridge._frameworks.autodiff.callee import Spec, Tape
from bridge._frameworks.autodiff.extents import LARGE_PROBE, SMALL_PROBE
from bridge._frameworks.autodiff.floats import with_default_floats
from bridge._frameworks.autodiff.operation import Derivative, Operation, Recording, check_result
from bridge._frameworks.autodiff.probes import probe
from bridge._frameworks.tensorflow.callee import Callee, inexact, tf_dtype
from bridge.core.dtype import dtype
from bridge.core.errors import SpecError

__all__ = ["Callee", "call"]


@probe
def _tape_check() -> Callable[[Any], bool] | None:
    """Tells whether a tape or a forward accumulator is watching a tensor."""
    from tensorflow.python.ops.gradients_util import PossibleTapeGradientTypes

    def check(tensor: Any) -> bool:
        return bool(PossibleTapeGradientTypes([tensor]))

    watched, pushed, other = tf.zeros(2), tf.zeros(3), tf.ones(2)
    with tf.GradientTape() as tape, tf.autodiff.ForwardAccumulator(pushed, tf.ones(3)):
        tape.watch(watched)
        return check if check(watched) and check(pushed) and not check(other) else None


def _run(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    callee = operation.callee
    return [callee.hand_back(result, "tensorflow") for result in operation.run(operands, callee.receive)]


def _gradients(
    forward: Recording, tape: Tape | None, saved: Sequence[Any], seeds: Sequence[Any]
) -> list[Any]:
    """`saved` has the operands and outputs of the forward pass."""
    results = saved[forward.arity : len(saved) - forward.state_count]
    given = {at: seeds[at] for at in inexact(results) if seeds[at] is not None}
    found = {}
    if given:
        operands = [*saved[: forward.arity], *map(tf.stop_gradient, saved[forward.arity :]), *given.values()]
        gradients = call(Derivative(forward, tape, forward.wanted, tuple(given)), operands)
        found = dict(zip(forward.wanted, gradients, strict=True))
    return list(map(found.get, range(forward.arity)))


def call(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    tensors = list(map(tf.convert_to_tensor, operands))
    if not tf.executing_eagerly():
        return _in_graph(operation, tensors)
    is_watched = _tape_check()
    wanted = tuple(at for at in inexact(tensors) if is_watched is None or is_watched(tensors[at]))
    if not wanted:
        return _run(operation, tensors)
    forward = Recording(operation, len(tensors), wanted)
    # Outside custom_gradient, which would demand gradients for any variable that a nested call reads.
    outputs = _run(forward, tensors)
    results, tape = outputs[: len(outputs) - forward.state_count], forward.take_tape()

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def recorded(*values: Any) -> Any:
        return results, lambda *seeds: _gradients(forward, tape, [*values, *outputs], seeds)

    return list(recorded(*tensors)) if inexact(results) else results


def _in_graph(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    # A graph is traced before anyone asks for its gradient, and most, such as those of tf.data, have none.
    forward = Recording(operation, len(operands), ())
    specs, gradient_name = _result_specs(forward, operands), f"Bridge{uuid.uuid4().hex}"

    @tf.RegisterGradient(gradient_name)  # type: ignore[untyped-decorator]
    def backward(node: Any, *seeds: Any) -> list[Any]:
        forward.wanted = inexact(node.inputs)
        # The node may be a copy, as in the loop that tf.vectorized_map makes, and a copy has no shapes.
        saved = [
            *map(tf.ensure_shape, node.inputs, shapes),
            *map(tf.ensure_shape, node.outputs, result_shapes),
        ]
        shaped = [
            x if x is None else tf.ensure_shape(x, shape)
            for x, shape in zip(seeds, result_shapes, strict=True)
        ]
        return _gradients(forward, None, saved, shaped)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def run(*values: Any) -> list[Any]:
        results: list[Any] = with_default_floats(_run, forward, values)
        for result, spec in zip(results, specs, strict=True):
            check_result(operation, result.shape, dtype(result.dtype), spec)
        return results

    # A tape heeds the gradient's name only inside a function.
    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def node(*values: Any) -> list[Any]:
        with tf.compat.v1.get_default_graph().gradient_override_map({"EagerPyFunc": gradient_name}):
            return list(
                map(tf.ensure_shape, tf.py_function(run, values, list(map(tf_dtype, specs))), result_shapes)
            )

    shapes = [operand.shape for operand in operands]
    result_shapes = [[None if extent == -1 else extent for extent in spec.shape] for spec in specs]
    return list(node(*operands))[: len(specs) - forward.state_count]


def _result_specs(operation: Operation, operands: Sequence[Any]) -> list[Spec]:
    """An extent of a result is unknown if it changes with the unknown extents of the operands."""
    if any(operand.shape.rank is None for operand in operands):
        raise SpecError(
            f"An argument of {operation.name} has an unknown rank. Give it one with tf.ensure_shape."
        )

    def specs_at(size: int) -> list[Spec]:
        shapes = (
            tuple(size if extent is None else extent for extent in operand.shape) for operand in operands
        )
        return operation.result_specs(
            [Spec(shape, dtype(x.dtype)) for shape, x in zip(shapes, operands, strict=True)]
        )

    large = specs_at(LARGE_PROBE)
    try:
        small = specs_at(SMALL_PROBE)
    except SpecError:
        small = specs_at(LARGE_PROBE // 2)
    return [
        spec._replace(shape=tuple(a if a == b else -1 for a, b in zip(spec.shape, other.shape, strict=True)))
        for spec, other in zip(large, small, strict=True)
    ]
