"""The shapes of results, where some extents of the operands are a compiler's symbols."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from bridge._frameworks.autodiff.callee import Spec
from bridge._frameworks.autodiff.operation import Operation
from bridge.core.errors import SpecError

# Sizes at which to infer shapes. The large one has many divisors.
SMALL_PROBE, LARGE_PROBE = 2, 5040


def symbolic_specs(
    operation: Operation,
    specs: Sequence[Spec],
    size_of: Callable[[Any], int],
    give_up: Callable[[Any], object],
) -> list[Spec]:
    """Tries other sizes for each symbol. It calls `give_up` unless each extent is fixed or in proportion."""
    symbols = {str(extent): extent for spec in specs for extent in spec.shape if not isinstance(extent, int)}
    # A symbol is written as a number once it has been given up.
    named: list[Any] = [
        spec._replace(shape=tuple(n if isinstance(n, int) else str(n) for n in spec.shape)) for spec in specs
    ]
    sizes = {name: size_of(symbol) for name, symbol in symbols.items()}

    def specs_at(changed: dict[str, int]) -> list[Spec]:
        at = sizes | changed
        return operation.result_specs(
            [spec._replace(shape=tuple(at.get(n, n) for n in spec.shape)) for spec in named]
        )

    def extents_at(changed: dict[str, int]) -> list[int]:
        return [extent for spec in specs_at(changed) for extent in spec.shape]

    results, extents = specs_at({}), extents_at({})
    if -1 in extents:
        raise SpecError(
            f"This trace needs every extent of {operation.name}'s results, but out leaves one unknown."
        )
    factors: list[list[str]] = [[] for _ in extents]
    for name, size in sizes.items():
        tried = {}
        try:
            for other in (size + LARGE_PROBE, SMALL_PROBE):
                tried[other] = extents_at({name: other})
        except SpecError as error:
            # It may refuse a small size, as a convolution does, but not return other plain values.
            tried = {} if isinstance(error.__cause__, SpecError) else tried
        moving = [at for at, n in enumerate(extents) if any(found[at] != n for found in tried.values())]
        if tried and all(
            extents[at] % (size * math.prod(sizes[factor] for factor in factors[at])) == 0
            and all(found[at] * size == extents[at] * other for other, found in tried.items())
            for at in moving
        ):
            for at in moving:
                factors[at].append(name)
        else:
            give_up(symbols[name])
    symbolic = (
        math.prod((symbols[name] for name in names), start=extent // math.prod(sizes[name] for name in names))
        for extent, names in zip(extents, factors, strict=True)
    )
    return [spec._replace(shape=tuple(next(symbolic) for _ in spec.shape)) for spec in results]
