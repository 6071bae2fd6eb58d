"""Compare the weights of two models. The status is 0 if they agree, 1 if they differ, or 2 on an error."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy

from bridge._cli import models
from bridge._cli.table import columns

if TYPE_CHECKING:
    from bridge._files.entries import Listed
    from bridge._files.models import Model

ERROR_STATUS = 2
_PIECE_BYTES = 1 << 20

_Array: TypeAlias = "numpy.ndarray[Any, Any]"


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a tolerance such as 1e-5")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=models.FILE_HELP)
    parser.add_argument("b", metavar="B", help="the same, and the reference for relative errors")
    parser.add_argument("--atol", type=_tolerance, help="values agree if |a - b| <= ATOL + RTOL * |b|")
    parser.add_argument("--rtol", type=_tolerance, help="with either tolerance, dtypes may differ too")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    models.add_choice_options(parser)
    models.add_verify_option(parser)


@dataclass
class _Comparison:
    name: str
    dtypes: list[str | None]  # None where a file lacks the name.
    shapes: list[tuple[int, ...] | None]
    absolute_error: float | None = None
    relative_error: float | None = None
    difference: str | None = None


def _shape(entry: Listed) -> tuple[int, ...]:
    from bridge._files.streaming import shape_in_values

    return entry.shape if isinstance(entry, numpy.ndarray) else shape_in_values(entry.shape, entry.dtype)


def _side_by_side(first: Iterator[_Array], second: Iterator[_Array]) -> Iterator[tuple[_Array, _Array]]:
    """Both have as many values, in pieces of any lengths."""
    b: _Array = numpy.empty(0)
    for a in first:
        while len(a):
            b = b if len(b) else next(second)
            count = min(len(a), len(b))
            yield a[:count], b[:count]
            a, b = a[count:], b[count:]


def _errors(a: _Array, b: _Array) -> tuple[_Array, _Array]:
    """|a - b| and |b|. NaN equals NaN, and is infinitely far from any number."""
    kinds = {a.dtype.kind, b.dtype.kind}
    if a.dtype == b.dtype and kinds <= {"i", "u"}:  # A float would round the widest.
        distance = numpy.maximum(a, b).astype("u8") - numpy.minimum(a, b).astype("u8")
        return distance.astype("f8"), abs(b.astype("f8"))
    has_wide_integer = any(side.dtype.kind in "iu" and side.itemsize == 8 for side in (a, b))
    wide = "c16" if "complex" in a.dtype.name + b.dtype.name else "g" if has_wide_integer else "f8"
    a, b = a.astype(wide), b.astype(wide)
    error, size = abs(a - b), abs(b)
    if not numpy.isfinite(error).all():
        error[numpy.isnan(error)] = math.inf
        error[(a == b) | (numpy.isnan(a) & numpy.isnan(b))] = 0
        size[~numpy.isfinite(size)] = 0
    return error, size


class _Comparer:
    def __init__(self, pair: tuple[Model, Model], atol: float | None, rtol: float | None) -> None:
        from bridge._files.streaming import Streamer

        self._pair, self._streamers = pair, (Streamer(_PIECE_BYTES), Streamer(_PIECE_BYTES))
        self._is_exact, self._atol, self._rtol = atol is None and rtol is None, atol or 0.0, rtol or 0.0

    def _compare_values(self, row: _Comparison, advance: Callable[[int], object]) -> None:
        from bridge._files.entries import pending_of

        streams = []
        for model, streamer in zip(self._pair, self._streamers, strict=True):
            entry = model.contents.entries[row.name]
            assert not isinstance(entry, numpy.ndarray)
            streams.append(streamer.arrays(pending_of(entry, model.file, row.name)))
        row.absolute_error = row.relative_error = 0.0
        for a, b in _side_by_side(*streams):
            if a.dtype != b.dtype or not numpy.array_equal(a.view("u1"), b.view("u1")):
                with numpy.errstate(all="ignore"):
                    error, size = _errors(a, b)
                    row.absolute_error = max(row.absolute_error, float(error.max()))
                    row.relative_error = float(numpy.fmax.reduce(error / size, initial=row.relative_error))
                    if (error > self._atol + self._rtol * size).any():
                        row.difference = "values"
            advance(a.nbytes)

    def compare(self, name: str, advance: Callable[[int], object]) -> _Comparison:
        a, b = entries = [model.contents.entries.get(name) for model in self._pair]
        row = _Comparison(
            name,
            [
                None if e is None else "string" if isinstance(e, numpy.ndarray) else e.dtype.name
                for e in entries
            ],
            [None if e is None else _shape(e) for e in entries],
        )
        if any(name in model.contents.refused for model in self._pair):
            row.difference = "cannot be read"
        elif a is None or b is None:
            row.difference = "only in B" if a is None else "only in A"
        elif row.shapes[0] != row.shapes[1]:
            row.difference = "shape"
        elif row.dtypes == ["string", "string"]:
            row.difference = None if numpy.array_equal(a, b) else "values"  # type: ignore[arg-type]
        elif "string" in row.dtypes:
            row.difference = "dtype"
        else:
            self._compare_values(row, advance)
            if self._is_exact and row.dtypes[0] != row.dtypes[1]:
                row.difference = "dtype, values" if row.difference else "dtype"
        return row


def _table(rows: list[_Comparison]) -> str:
    from bridge._convert.specs import shape_text

    def both(texts: list[str | None]) -> str:
        return " vs ".join(dict.fromkeys(filter(None, texts)))

    lines = [("tensor", "dtype", "shape", "absolute", "relative", "differs")]
    for row in rows:
        shapes = [None if shape is None else shape_text(shape) for shape in row.shapes]
        absolute, relative = (
            "" if e is None else f"{e:.3g}" for e in (row.absolute_error, row.relative_error)
        )
        lines.append(
            (
                models.printable(row.name),
                both(row.dtypes),
                both(shapes),
                absolute,
                relative,
                row.difference or "",
            )
        )
    return columns(lines)


def run(arguments: argparse.Namespace) -> int:
    from bridge._files.models import Model

    with Model(arguments.a, arguments.verify) as a, Model(arguments.b, arguments.verify) as b:
        every: dict[str, object] = {}
        for model in (a, b):
            model.check_has_weights()
            every |= model.contents.entries | model.contents.refused
        names = list(filter(models.chosen(every, arguments).__contains__, every))
        comparer = _Comparer((a, b), arguments.atol, arguments.rtol)
        nbytes = sum(getattr(a.contents.entries.get(name), "nbytes", 0) for name in names)
        with models.progress_bar("Comparing", nbytes) as advance:
            rows = [comparer.compare(name, advance) for name in names]
    differing = sum(row.difference is not None for row in rows)
    if arguments.json:  # JSON has no infinity.
        fields = [
            {key: "inf" if value == math.inf else value for key, value in asdict(row).items()} for row in rows
        ]
        print(json.dumps({"tensors": fields}, allow_nan=False))
    else:
        verdict = (
            f"{differing:,} of {len(rows):,} tensors differ."
            if differing
            else f"All {len(rows):,} tensors agree."
        )
        print(f"{_table(rows)}\n\n{verdict}")
    models.print_notes([*a.notes(), *b.notes()])
    return 1 if differing else 0
