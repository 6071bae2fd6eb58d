"""A call, its derivatives and their batches, each a function from a list of tensors to a list of tensors.

A derivative needs nothing but its operands. They hold the forward pass's results and the state that it
started from, so the pass can be repeated and checked. An eager caller saves that work by holding its tape.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from bridge._frameworks.autodiff.callee import NO_SCOPE, Callee, Positions, Spec, Tape
from bridge.core.dtype import DType
from bridge.core.errors import SpecError

Receive = Callable[[Any], Any]


class Operation:
    """Most wrap another operation. The innermost is the call itself, which `_functions` defines."""

    name: str
    callee: Callee
    # Whether gradients come from `pull_by_hand`, and not from the callee's autodiff.
    by_hand: bool
    # For a derivative, its number of results. After those, `apply` gives pairs of outputs that must agree.
    derived: int = 0
    # Whether it is the call itself, or a batch of that.
    is_plain = False

    def __init__(self, inner: Operation) -> None:
        self.inner, self.name, self.callee = inner, inner.name, inner.callee
        self.by_hand, self.derived = inner.by_hand, inner.derived

    @property
    def call(self) -> Any:
        return self.inner.call

    def apply(self, inputs: list[Any], nested: bool = False) -> list[Any]:
        """On the callee's tensors. If `nested`, the callee is differentiating this."""
        raise NotImplementedError

    def result_specs(self, specs: Sequence[Spec]) -> list[Spec]:
        raise NotImplementedError

    def record(self, inputs: list[Any], wanted: Positions) -> Tape:
        return self.callee.record(lambda own: self.apply(own, True), inputs, wanted, bool(self.derived))

    def pull_by_hand(
        self, inputs: list[Any], results: list[Any], seeds: dict[int, Any], wanted: Positions
    ) -> Any:
        return self.inner.pull_by_hand(inputs, results, seeds, wanted)

    def start(self, operands: Sequence[Any], receive: Receive) -> list[Any]:
        """`apply`, for the outermost operation."""
        return self.apply(list(map(receive, operands)))

    def run(self, operands: Sequence[Any], receive: Receive) -> list[Any]:
        """The callee's results. `receive` makes a callee's tensor of an operand."""
        callee, count = self.callee, self.derived
        with callee.scope(operands):
            outputs = self.start(operands, receive)
            callee.wait_for(outputs)
            if count and not all(map(callee.agree, outputs[count::2], outputs[count + 1 :: 2])):
                raise RuntimeError(
                    f"This derivative runs {self.name} again, and it gave other results. It uses random "
                    "numbers or state that cannot be put back, so pass those as arguments."
                )
        return outputs[:count] if count else outputs


class Recording(Operation):
    """A forward pass whose wanted operands may be differentiated. The state follows its results."""

    def __init__(self, inner: Operation, arity: int, wanted: Positions) -> None:
        super().__init__(inner)
        self.arity, self.wanted, self.state_count = arity, wanted, 0
        self.notes_state = not (inner.derived or inner.by_hand)
        self._tapes: list[Tape] | None = []

    def take_tape(self) -> Tape | None:
        """The tape, if this has just run eagerly. It keeps none from now on."""
        tapes, self._tapes = self._tapes, None
        return tapes[0] if tapes else None

    def apply(self, inputs: list[Any], nested: bool = False, tapes: list[Tape] | None = None) -> list[Any]:
        if not self.notes_state:
            return self.inner.apply(inputs, nested)
        with self.callee.noting(self.call) as state:
            if nested or not self.wanted:
                results = self.inner.apply(inputs, nested)
            else:
                # Even if the tape is dropped, since a framework may use other kernels when it records.
                tape = self.inner.record(inputs, self.wanted)
                results = tape.results
                if tapes is not None:
                    tapes.append(tape)
        self.state_count = len(state)
        return [*results, *state]

    def start(self, operands: Sequence[Any], receive: Receive) -> list[Any]:
        return self.apply(list(map(receive, operands)), False, self._tapes)

    def result_specs(self, specs: Sequence[Spec]) -> list[Spec]:
        self._tapes = None  # It is being traced, and may then run many times.
        results = self.inner.result_specs(specs)
        state = self.callee.state_specs(self.call) if self.notes_state else []
        self.state_count = len(state)
        return [*results, *state]


class Derivative(Operation):
    """Its operands are the recording's operands and outputs, and then the seeds.

    A gradient has a seed for each seeded result, and gives the gradients of the wanted operands. A tangent
    goes the other way.
    """

    def __init__(
        self,
        forward: Recording,
        tape: Tape | None,
        wanted: Positions,
        seeded: Positions,
        is_tangent: bool = False,
    ) -> None:
        super().__init__(forward.inner)
        self.forward, self.tape, self.wanted, self.seeded = forward, tape, wanted, seeded
        self.is_tangent = is_tangent
        self.given, self.derived = (wanted, len(seeded)) if is_tangent else (seeded, len(wanted))

    def start(self, operands: Sequence[Any], receive: Receive) -> list[Any]:
        if self.tape is None:
            return super().start(operands, receive)
        return self._derive(self.tape, list(map(receive, operands[-len(self.given) :])), False)

    def apply(self, inputs: list[Any], nested: bool = False) -> list[Any]:
        arity, first_seed = self.forward.arity, len(inputs) - len(self.given)
        first_state = first_seed - self.forward.state_count
        primals, results, seeds = inputs[:arity], inputs[arity:first_state], inputs[first_seed:]
        if self.by_hand:
            if self.is_tangent:
                self.pull_by_hand([], [], {}, ())
            return list(self.inner.pull_by_hand(primals, results, self._by_position(seeds), self.wanted))
        if self.tape is not None and not nested:
            return self._derive(self.tape, seeds, False)
        callee, call, state = self.callee, self.call, inputs[first_state:first_seed]
        with callee.undoing(call) if not nested else nullcontext(NO_SCOPE) as watched:
            with watched, callee.starting_from(call, state) if state else NO_SCOPE:
                tape = self.inner.record(primals, self.wanted)
            found = self._derive(tape, seeds, nested)
        if self.inner.derived:
            return [*found, *tape.results[self.inner.derived :]]
        return [*found, *(each for pair in zip(tape.results, results, strict=True) for each in pair)]

    def _by_position(self, seeds: list[Any]) -> dict[int, Any]:
        return dict(zip(self.given, seeds, strict=True))

    def _derive(self, tape: Tape, seeds: list[Any], nested: bool) -> list[Any]:
        if not self.is_tangent:
            return tape.pull(self._by_position(seeds), self.wanted, nested)
        # A gradient is linear in its seeds, so its own gradient with respect to them is the tangent.
        ones = [self.callee.ones_like(tape.results[position]) for position in self.seeded]
        every = tuple(range(len(ones)))
        backward = self.callee.record(
            lambda own: tape.pull(dict(zip(self.seeded, own, strict=True)), self.wanted, True),
            ones,
            every,
            True,
        )
        return backward.pull(dict(enumerate(seeds)), every, nested)

    def pull_by_hand(self, *_arguments: Any, **_options: Any) -> Any:
        raise NotImplementedError(
            f"Second derivatives and forward-mode derivatives cannot be taken of {self.name}: they need a "
            "function that its own framework differentiates, with no vjp=."
        )

    def result_specs(self, specs: Sequence[Spec]) -> list[Spec]:
        if self.is_tangent:
            return [specs[self.forward.arity + position] for position in self.seeded]
        return [specs[position] for position in self.wanted]


class Mapped(Operation):
    """An operation on each item of the batched operands. Items lie along the first axis, in results too."""

    def __init__(self, inner: Operation, batched: Sequence[bool]) -> None:
        super().__init__(inner)
        self.batched, self.is_plain = tuple(batched), inner.is_plain

    def _items(self, inputs: list[Any]) -> list[list[Any]]:
        columns = {at: self.callee.unstack(tensor) for at, tensor in enumerate(inputs) if self.batched[at]}
        return [
            [columns[at][index] if at in columns else tensor for at, tensor in enumerate(inputs)]
            for index in range(len(next(iter(columns.values()))))
        ]

    def apply(self, inputs: list[Any], nested: bool = False) -> list[Any]:
        callee = self.callee
        if (outputs := callee.vectorized(self.inner, inputs, self.batched, nested)) is not None:
            return list(outputs)
        # The function may use one buffer for every result.
        rows = [list(map(callee.copy, self.inner.apply(item, nested))) for item in self._items(inputs)]
        return list(map(callee.stack, zip(*rows, strict=True)))

    def pull_by_hand(
        self, inputs: list[Any], results: list[Any], seeds: dict[int, Any], wanted: Positions
    ) -> Any:
        callee, rows = self.callee, []
        others = zip(*map(callee.unstack, [*results, *seeds.values()]), strict=True)
        for item, rest in zip(self._items(inputs), map(list, others), strict=True):
            own = dict(zip(seeds, rest[len(results) :], strict=True))
            rows.append(
                list(map(callee.copy, self.inner.pull_by_hand(item, rest[: len(results)], own, wanted)))
            )
        return [
            callee.stack(column) if self.batched[at] else functools.reduce(operator.add, column)
            for at, column in zip(wanted, zip(*rows, strict=True), strict=True)
        ]

    def result_specs(self, specs: Sequence[Spec]) -> list[Spec]:
        size = specs[self.batched.index(True)].shape[0]
        items = [
            spec._replace(shape=spec.shape[skip:]) for spec, skip in zip(specs, self.batched, strict=True)
        ]
        return [spec._replace(shape=(size, *spec.shape)) for spec in self.inner.result_specs(items)]


def lent_receiver(callee: Callee) -> Receive:
    """For operands whose memory a compiled program takes back, whoever still holds it."""
    return callee.receive if callee.copies_arguments else callee.receive_copy


def check_result(operation: Operation, shape: Sequence[int], element: DType, promised: Spec) -> None:
    extents = zip(promised.shape, shape, strict=False)
    fits = len(shape) == len(promised.shape) and all(want in (-1, got) for want, got in extents)
    if not fits or element != promised.dtype:
        raise SpecError(
            f"{operation.name} returned {element} of shape {tuple(shape)}, but was traced as returning "
            f"{promised.dtype} of shape {promised.shape}. Describe its results with out=."
        )
