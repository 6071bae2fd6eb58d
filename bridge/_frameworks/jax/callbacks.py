"""Runs an Operation from inside a compiled program, on XLA's own buffers where it can."""

import atexit
import functools
import traceback
import types
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental
import numpy
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bridge._convert.convert import as_tensor, to
from bridge._frameworks.autodiff.callee import Spec
from bridge._frameworks.autodiff.floats import with_default_floats
from bridge._frameworks.autodiff.operation import Operation, check_result, lent_receiver
from bridge._frameworks.autodiff.turns import Turn
from bridge._frameworks.jax.custom_call import emit, lends_buffers, spare_device
from bridge._frameworks.jax.handler import Handler, write_on_host
from bridge._frameworks.jax.receiving import NARROWED
from bridge._ingest.dispatch import view
from bridge.core.dtype import DType, dtype
from bridge.core.tensor import Tensor


def _fitted(operation: Operation, result: Any, spec: Spec) -> Tensor:
    """The result as a Tensor that meets `spec`, narrowed as JAX does while its 64-bit types are off."""
    tensor = as_tensor(result)
    if tensor.dtype is not spec.dtype or tensor.shape != spec.shape:
        if NARROWED.get(tensor.dtype) == spec.dtype:
            tensor = as_tensor(to(tensor, "numpy", dtype=spec.dtype))
        check_result(operation, tensor.shape, tensor.dtype, spec)
    return tensor


class _Program:
    """Stands for one compiled program, whose calls take turns."""


def _program_of(module: Any) -> _Program:
    if not any(isinstance(each, _Program) for each in module.keepalives):
        module.add_keepalive(_Program())
    return next(each for each in module.keepalives if isinstance(each, _Program))


def _on_copies(operation: Operation, program: _Program, specs: list[Spec], device: str, *arrays: Any) -> Any:
    """For JAX's own callbacks, whose arguments and results are on the host."""
    operands = [as_tensor(array, device=device) for array in arrays]
    with Turn(operation.callee, program):
        results = operation.run(operands, lent_receiver(operation.callee))
        return [
            to(_fitted(operation, *pair), "numpy", copy=True) for pair in zip(results, specs, strict=True)
        ]


class _OnBuffers(Handler):
    def __init__(
        self,
        operation: Operation,
        program: _Program,
        operand_types: list[DType],
        specs: list[Spec],
        on_cuda: bool,
    ) -> None:
        super().__init__(operand_types, [spec.dtype for spec in specs], on_cuda)
        self.operation, self.program, self.callee, self.specs = operation, program, operation.callee, specs
        self.receive = lent_receiver(self.callee)

    def __call__(self, operands: list[Tensor], outputs: list[Tensor], stream: int | None) -> str | None:
        try:
            with Turn(self.callee, self.program):
                if stream is None:
                    write_on_host(outputs, self.operation.run(operands, self.receive), self.fitted)
                else:
                    # XLA's streams last as long as its client. A bare handle is taken for one that may not.
                    lasting = types.SimpleNamespace(__cuda_stream__=lambda: (0, stream))
                    operands = [view(operand, stream=lasting) for operand in operands]
                    self.write_on_stream(self.operation.run(operands, self.receive), outputs, lasting)
        except Exception as error:
            # XLA passes on only the text. Whoever keeps the error must not find XLA's buffers in its frames.
            failure = (
                f"{self.operation.name} raised {type(error).__name__}: {error}\n\n{traceback.format_exc()}"
            )
            traceback.clear_frames(error.__traceback__)
            operands.clear()
            outputs.clear()
            return failure
        return None

    def on_xla_thread(self) -> AbstractContextManager[Any]:
        # A nested call to JAX would queue behind the program that is waiting for it.
        return jax.default_device(spare_device())  # type: ignore[no-any-return]

    def fitted(self, result: Any, position: int) -> Tensor:
        return _fitted(self.operation, result, self.specs[position])

    def write_on_stream(self, results: list[Any], outputs: list[Tensor], stream: object) -> None:
        """The callee copies on its own stream, and XLA's waits for that."""
        for output, result, spec in zip(outputs, results, self.specs, strict=True):
            destination = to(view(output, stream=stream), self.callee.name)
            destination[...] = to(_fitted(self.operation, result, spec), self.callee.name)
            view(destination, stream=stream)


def _is_local(module: Any) -> bool:
    """Whether each device makes a call of its own. Only JAX's callback can be left to one of several."""
    axes = module.axis_context
    if hasattr(axes, "manual_axes"):
        return set(axes.manual_axes) == set(axes.mesh.axis_names)
    return bool(getattr(axes, "num_devices", 1) == 1)


@functools.cache
def _finish_at_exit() -> None:
    """JAX's callback aborts an interpreter that is ending. A last program waits for the earlier ones."""

    @atexit.register
    def finish() -> None:
        devices = jax.local_devices()
        split = NamedSharding(Mesh(numpy.array(devices), ["all"]), PartitionSpec("all"))
        jax.device_put(numpy.zeros(len(devices), "float32"), split).sum().block_until_ready()


def lower(context: Any, operands: Sequence[Any], operation: Operation) -> Any:
    module, program = context.module_context, _program_of(context.module_context)
    operand_types = [dtype(operand.dtype) for operand in context.avals_in]
    specs = [Spec(result.shape, dtype(result.dtype)) for result in context.avals_out]
    if not specs:
        return []
    platform = "+".join(module.platforms)
    on_cuda = platform == "cuda" and operation.callee.writes_on_cuda
    is_packed = any(element.bits < 8 for element in (*operand_types, *(spec.dtype for spec in specs)))
    if (on_cuda or platform == "cpu") and not is_packed and _is_local(module) and lends_buffers(platform):
        return emit(context, operands, _OnBuffers(operation, program, operand_types, specs, on_cuda))
    call = functools.partial(
        jax.experimental.io_callback,
        functools.partial(
            with_default_floats, _on_copies, operation, program, specs, "cuda" if on_cuda else "cpu"
        ),
        [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in context.avals_out],
    )
    _finish_at_exit()
    # Without the barrier, a result that the program returns would lie on the one device that made the call.
    lowering = mlir.lower_fun(
        lambda *arrays: jax.lax.optimization_barrier(call(*arrays)), multiple_results=True
    )
    return lowering(context, *operands)
