"""List a model's weights as `inspect` does, with the first values of each."""

from __future__ import annotations

import argparse
import json
import math
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy

from bridge._cli import inspect, models

if TYPE_CHECKING:
    from bridge._files.entries import Listed
    from bridge._files.models import Model

VALUES_SHOWN = 6
LONGEST_STRING_SHOWN = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inspect.add_arguments(parser)
    models.add_verify_option(parser)


def _json_value(value: Any) -> object:
    """JSON has no bytes, complex numbers, infinities or NaN."""
    if isinstance(value, str):
        value = value.encode(errors="backslashreplace")
    if isinstance(value, bytes):
        more = "..." * (len(value) > LONGEST_STRING_SHOWN)
        return value[:LONGEST_STRING_SHOWN].decode(errors="backslashreplace") + more
    if isinstance(value, numpy.complexfloating):
        return [_json_value(value.real), _json_value(value.imag)]
    number = value.item()
    if not isinstance(number, float):
        return number
    # NumPy prints the fewest digits that give the same value in its own type.
    return float(str(value)) if math.isfinite(number) else str(number)


def _first_values(model: Model, name: str, entry: Listed) -> dict[str, Any]:
    from bridge._files.entries import has_checksum, pending_of
    from bridge._files.streaming import PIECE_BYTES, Streamer

    if isinstance(entry, numpy.ndarray):
        count = min(entry.size, VALUES_SHOWN)
        return {"values": [_json_value(entry[numpy.unravel_index(at, entry.shape)]) for at in range(count)]}
    is_checked = has_checksum(entry)
    arrays = Streamer(PIECE_BYTES if is_checked else 256).arrays(pending_of(entry, model.file, name))
    values = list(map(_json_value, islice(chain.from_iterable(arrays), VALUES_SHOWN)))
    for _rest in arrays if is_checked else ():
        pass
    return {"values": values}


def _values_text(row: dict[str, Any]) -> str:
    shown = list(map(repr if row["dtype"] in ("DT_STRING", "string") else str, row["values"]))
    return " ".join(shown + ["..."] * (row["size"] > VALUES_SHOWN))


def run(arguments: argparse.Namespace) -> int:
    from bridge._files.models import Model

    with Model(arguments.file, arguments.verify) as model:
        sections = inspect.sections_of(model, partial(_first_values, model))
    print(json.dumps(sections, allow_nan=False) if arguments.json else inspect.tables(sections, _values_text))
    models.print_notes(model.notes())
    return 0
