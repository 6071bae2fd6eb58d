"""The side of a call on which the function is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from bridge._convert.convert import as_tensor, to
from bridge._convert.stack import stack
from bridge.core.allocate import zeros
from bridge.core.dtype import DType, dtype

if TYPE_CHECKING:
    from bridge._frameworks.autodiff.operation import Operation

Positions = tuple[int, ...]
Function = Callable[[list[Any]], list[Any]]
NO_SCOPE = nullcontext()


class Spec(NamedTuple):
    """A tensor without its data. An extent of -1 is unknown."""

    shape: tuple[int, ...]
    dtype: DType
    device: str = "cpu"


class Tape:
    """One forward pass, kept for its backward passes. Inputs and results are known by their positions.

    A complex gradient is the direction of steepest ascent, as in PyTorch and TensorFlow.
    """

    results: list[Any]

    def pull(self, seeds: dict[int, Any], wanted: Positions, nested: bool) -> list[Any]:
        """The gradients of the wanted inputs. If `nested`, they will be differentiated in turn."""
        raise NotImplementedError


def disconnected() -> RuntimeError:
    return RuntimeError(
        "A gradient was asked for, but no result of the function is connected to its arguments: it detaches "
        "them, or leaves its framework. Give it vjp=, or stop the arguments' gradients before the call."
    )


def only_once() -> NotImplementedError:
    return NotImplementedError(
        "The function has a backward pass that can be differentiated only once, such as one that detaches "
        "its gradients. So it has no second derivatives and no forward-mode derivatives."
    )


class Callee:
    """Runs one function. This base class serves any target that has no autodiff."""

    differentiates = False
    # Whether `argument` copies, so that `receive` may be given memory that is only lent.
    copies_arguments = False
    # Whether `tensor[...] = other` copies on a CUDA device, on a stream that `view` can wait for.
    writes_on_cuda = False
    # Whether the function has been seen to call JAX, whose threads may then make calls of their own.
    uses_jax = False

    def __init__(self, name: str) -> None:
        self.name = name

    def prepare(self, call: Any, operands: Sequence[Any]) -> None:
        """Hears of a new call, before any transformation."""

    def scope(self, operands: Sequence[Any]) -> AbstractContextManager[Any]:
        """The settings under which the caller's operands are received and used."""
        return NO_SCOPE

    def receive(self, tensor: Any) -> Any:
        """The framework's tensor. It may share memory only if the function cannot write to `argument`."""
        return self.receive_copy(tensor)

    def receive_copy(self, tensor: Any) -> Any:
        return to(tensor, self.name, copy=True)

    def argument(self, tensor: Any, widen: bool = False) -> Any:
        """What the function gets for a received tensor. `widen` says that int32 may stand for int64."""
        return tensor

    def copied_argument(self, tensor: Any, widen: bool) -> Any:
        """`receive` and then `argument`, as one copy. It is for a callee that `copies_arguments`."""
        raise NotImplementedError

    def copy(self, tensor: Any) -> Any:
        """A copy of its own tensor, from the framework's allocator if that is the faster."""
        return to(tensor, self.name, copy=True)

    def wait_for(self, results: list[Any]) -> None:
        """Raises if they are being computed in the background, and cannot be finished."""

    def hand_back(self, result: Any, target: str) -> Any:
        """A copy for the caller, since either side may write to a result that the other still needs."""
        tensor = as_tensor(result)
        return to(tensor, target, copy=True) if tensor.device == "cpu" else to(self.copy(result), target)

    def zeros_like(self, tensor: Any) -> Any:
        return to(zeros(tuple(tensor.shape), dtype(tensor.dtype)), self.name)

    def unstack(self, tensor: Any) -> Sequence[Any]:
        array = to(tensor, "numpy")
        return [self.receive(array[index, ...]) for index in range(len(array))]

    def stack(self, tensors: Sequence[Any]) -> Any:
        return to(stack(tensors), self.name)

    def vectorized(
        self, operation: Operation, inputs: list[Any], batched: Sequence[bool], nested: bool
    ) -> Any:
        """The outputs for every item at once, or None, and no lasting effect, if it takes a loop."""
        return None

    def infer(self, call: Any, specs: Sequence[Spec]) -> list[Spec]:
        """The results' specs, found without data. It sets `call.state` to what the function writes to."""
        raise NotImplementedError(f"{self.name} cannot run a function without data.")

    # The rest is for a framework that differentiates.

    def record(self, function: Function, inputs: list[Any], wanted: Positions, is_derivative: bool) -> Tape:
        """A derivative may rightly be connected to none of its inputs. Any other function must be."""
        raise NotImplementedError

    def ones_like(self, tensor: Any) -> Any:
        raise NotImplementedError

    def state_specs(self, call: Any) -> list[Spec]:
        """The tensors that `noting` gives."""
        return []

    def noting(self, call: Any) -> AbstractContextManager[list[Any]]:
        """Gives the state that the function starts from, such as that of its random numbers."""
        return nullcontext([])

    def starting_from(self, call: Any, state: list[Any]) -> AbstractContextManager[Any]:
        return NO_SCOPE

    def undoing(self, call: Any) -> AbstractContextManager[AbstractContextManager[Any]]:
        """Gives an inner context. What the function changes in that is undone when the outer one ends."""
        return nullcontext(NO_SCOPE)

    def agree(self, again: Any, before: Any) -> bool:
        """Whether two runs gave the same result, but for rounding."""
        import ml_dtypes

        again, before = to(again, "numpy"), to(before, "numpy")
        if before.dtype.kind in "biu" or numpy.array_equal(again, before):
            return True
        limits = map(ml_dtypes.finfo, (again.dtype, before.dtype))
        tolerance = float(max(each.eps for each in limits)) ** (2 / 3)
        scale = float(numpy.abs(before[numpy.isfinite(before)]).max(initial=0))
        return numpy.allclose(again.astype(complex), before.astype(complex), 0, tolerance * scale, True)
