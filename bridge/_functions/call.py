"""One call of the user's function, with everything bound but the caller's tensors."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy

from bridge._convert.convert import as_tensor, to
from bridge._convert.specs import TensorSpec
from bridge._frameworks.autodiff.callee import Positions, Spec, Tape
from bridge._frameworks.autodiff.operation import Operation, Receive
from bridge._functions.templates import Slot, fill, is_result, is_tensor, match, owner_of, take_apart
from bridge.core.dtype import dtype
from bridge.core.errors import SpecError
from bridge.core.tensor import Tensor

# A TensorSpec, a container of them, or a function that returns either.
Out: TypeAlias = Any
Vjp = Callable[[tuple[Any, ...], Any], Any]

_UNKNOWN: Any = object()
_ONE_TENSOR = Slot(0)


class Call(Operation):
    """`template` is that of (args, kwargs), or None if the inputs are all the arguments, in order.

    `constants` has the tensors that are not the caller's, by slot.
    """

    is_plain = True
    # Whether the caller has int32 in place of int64.
    has_narrow_integers = False
    # What the function changes outside itself, such as tensors and generators, once the callee has looked.
    state: list[Any] | None = None
    result_template, _result_count = _UNKNOWN, 0
    _lone_result_type: type | None = None

    def __init__(self, bridged: Any, template: Any, constants: dict[int, Any]) -> None:
        self.function, self.name, self.callee = bridged.written, bridged.name, bridged.callee
        self.out, self.vjp, self.template = bridged.out, bridged.vjp, template
        self.by_hand = self.vjp is not None or not self.callee.differentiates
        self._inferred: dict[tuple[Spec, ...], list[Spec]] = {}
        # No autodiff watches these for writes, and the call may run long after it was traced.
        self.constants = constants and {
            slot: tensor
            if owner_of(type(tensor)) == self.callee.name != "numpy"
            else as_tensor(tensor, copy=True)
            for slot, tensor in constants.items()
        }

    @property
    def call(self) -> "Call":
        return self

    def _bind(self, inputs: Sequence[Any], constant: Callable[[Any], Any]) -> tuple[Any, dict[str, Any]]:
        if self.template is None:
            return inputs, {}
        items = list(inputs)
        for slot, tensor in self.constants.items():
            items.insert(slot, constant(tensor))
        return fill(self.template, items)  # type: ignore[no-any-return]

    def bind(self, inputs: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        return self._bind(inputs, self._constant)

    def arguments(self, inputs: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
        argument, widen = self.callee.argument, self.has_narrow_integers
        return self._bind([argument(tensor, widen) for tensor in inputs], self._constant)

    def _constant(self, tensor: Any) -> Any:
        return self.callee.argument(self.callee.receive(tensor)) if type(tensor) is Tensor else tensor

    def results(self, returned: Any) -> list[Any]:
        """The tensors in what the function returned. The first run, or `out`, settles all else in it."""
        template = self.result_template
        if (template is _ONE_TENSOR or template is _UNKNOWN) and is_tensor(returned):
            self.result_template, self._result_count, self._lone_result_type = _ONE_TENSOR, 1, type(returned)
            return [returned]
        if template is _UNKNOWN:
            self.result_template, results = take_apart(returned, is_result)
            self._result_count = len(results)
        else:
            found = match(template, returned, f"{self.name} returned", exactly=True)
            results = [found.get(position) for position in range(self._result_count)]
        return [result if is_tensor(result) else self._as_array(result) for result in results]

    def _as_array(self, result: Any) -> Any:
        if not isinstance(result, (numpy.generic, int, float, complex)):
            raise SpecError(f"{self.name} returned a {type(result).__name__} where a tensor was expected.")
        return self.callee.receive(numpy.asarray(result))

    def apply(self, inputs: Sequence[Any], nested: bool = False) -> list[Any]:
        return self._run(*self.arguments(inputs))

    def start(self, operands: Sequence[Any], receive: Receive) -> list[Any]:
        if not self.callee.copies_arguments:
            return super().start(operands, receive)
        copied, widen = self.callee.copied_argument, self.has_narrow_integers
        return self._run(*self._bind([copied(tensor, widen) for tensor in operands], self._constant))

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        returned = self.function(*args, **kwargs)
        return [returned] if type(returned) is self._lone_result_type else self.results(returned)

    __call__ = apply

    def record(self, inputs: list[Any], wanted: Positions) -> Tape:
        return self.callee.record(self, inputs, wanted, False)

    def result_specs(self, specs: Sequence[Spec]) -> list[Spec]:
        key = tuple(specs)
        if key not in self._inferred:
            self._inferred[key] = self._infer(specs) if self.out is None else self._declared(specs)
        return self._inferred[key]

    def _infer(self, specs: Sequence[Spec]) -> list[Spec]:
        try:
            with self.callee.scope(specs):
                return self.callee.infer(self, specs)
        except Exception as error:
            raise SpecError(
                f"A trace needs the shapes of {self.name}'s results, and they could not be inferred. If the "
                f"function needs real data, describe them with out=. {type(error).__name__}: {error}"
            ) from error

    def _declared(self, specs: Sequence[Spec]) -> list[Spec]:
        out = self.out
        if callable(out):
            args, kwargs = self._bind(list(map(_public_spec, specs)), _public_spec)
            out = out(*args, **kwargs)
        template, declared = checked_specs(out)
        self.result_template = _ONE_TENSOR if type(template) is Slot else template
        self._result_count = len(declared)
        device = next((spec.device for spec in specs if spec.device != "cpu"), "cpu")
        return [Spec(spec.shape or (), dtype(spec.dtype), device) for spec in declared]

    def pull_by_hand(
        self, inputs: list[Any], results: list[Any], seeds: dict[int, Any], wanted: Positions
    ) -> Any:
        callee = self.callee
        if self.vjp is None:
            raise NotImplementedError(
                f"{callee.name} computes no gradients. Give them to bridge.function as vjp=."
            )
        every_seed = [
            callee.argument(seeds[position]) if position in seeds else callee.zeros_like(result)
            for position, result in enumerate(results)
        ]
        given = self.vjp(self._in_order(*self.arguments(inputs)), fill(self.result_template, every_seed))
        given = list(given) if isinstance(given, (tuple, list)) else [given]
        template = self._in_order(*self._bind(list(map(Slot, range(len(inputs)))), lambda _: None))
        # Gradients that are left off the end count as None.
        found = match(template[: len(given)], given[: len(template)], f"The vjp of {self.name} returned")
        return [self._checked(found.get(position), as_tensor(inputs[position])) for position in wanted]

    def _in_order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """One value for each parameter, however the call was spelled."""
        if not inspect.isfunction(self.function) and not kwargs:
            return tuple(args)  # Built-in functions and ufuncs have options that are not arguments.
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        bound.apply_defaults()
        return (*bound.args, *bound.kwargs.values())

    def _checked(self, gradient: Any, argument: Tensor) -> Any:
        what, shape = f"The vjp of {self.name} gave", argument.shape
        if gradient is None:
            raise SpecError(
                f"{what} no gradient for an argument of shape {shape} that needs one. "
                "Return zeros for it, or stop its gradient before the call."
            )
        gradient = gradient if is_tensor(gradient) else numpy.asarray(gradient)
        if tuple(gradient.shape) != shape:
            raise SpecError(
                f"{what} a gradient of shape {tuple(gradient.shape)} for an argument of shape {shape}."
            )
        return to(gradient, self.callee.name, dtype=argument.dtype)


def _public_spec(tensor: Any) -> Any:
    try:
        return TensorSpec(tensor.shape, tensor.dtype)
    except TypeError:
        return tensor  # Such as a key for random numbers, whose dtype is its framework's own.


def checked_specs(declared: Any) -> tuple[Any, list[TensorSpec]]:
    template, specs = take_apart(declared, lambda leaf: leaf is not None)
    for spec in specs:
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"out must give a bridge.TensorSpec for each result, not {spec!r}.")
        if spec.shape is None or spec.dtype is None or isinstance(spec.dtype, frozenset):
            raise SpecError(f"Each spec in out needs a shape and one dtype, and {spec!r} lacks that.")
    return template, specs
