"""List the names, dtypes and shapes of a model's weights, without reading their values."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy

from bridge._cli import models
from bridge._cli.table import columns
from bridge.core.datatype import DataType

if TYPE_CHECKING:
    from bridge._files.entries import Listed
    from bridge._files.models import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help=models.FILE_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def _string_bytes(strings: Any) -> int:
    if strings.dtype != object:
        return int(strings.nbytes)
    if strings.size and not any(strings.strides):
        return int(len(strings[(0,) * strings.ndim]) * strings.size)
    return sum(map(len, strings.ravel()))


def _described(name: str, entry: Listed, is_tensorflow: bool) -> dict[str, Any]:
    is_strings = isinstance(entry, numpy.ndarray)
    dtype_name = "string" if is_strings else entry.dtype.name
    return {
        "name": name,
        "dtype": DataType.parse(dtype_name).name if is_tensorflow else dtype_name,
        "shape": entry.shape,
        "size": math.prod(entry.shape),
        "nbytes": _string_bytes(entry) if is_strings else entry.nbytes,
    }


def sections_of(
    model: Model, more: Callable[[str, Listed], dict[str, Any]] = lambda _name, _entry: {}
) -> dict[str, list[dict[str, Any]]]:
    """A list of rows for each table. `more` gives further fields for an entry."""
    sections = {}
    if model.contents.graph is not None:
        sections["inputs"] = [
            {"name": name, "dtype": getattr(spec.dtype, "name", None), "shape": spec.shape}
            for name, spec in model.contents.graph.inputs().items()
        ]
    for kind, entries in models.groups_of(model).items():
        sections[kind] = [
            _described(name, entry, kind != "tensors") | more(name, entry) for name, entry in entries.items()
        ]
    return sections


def tables(sections: dict[str, list[dict[str, Any]]], values_text: Callable[[Any], str] | None = None) -> str:
    from bridge._convert.specs import shape_text

    def cells(row: dict[str, Any]) -> list[str]:
        texts = [models.printable(row["name"]), row["dtype"] or "?", shape_text(row["shape"])]
        if "nbytes" in row:
            texts += [f"{row['nbytes']:,}", *([values_text(row)] if values_text else [])]
        return texts

    def table(section: str, rows: list[list[str]]) -> str:
        heading = [section.removesuffix("s"), "dtype", "shape", "bytes", "values"]
        return columns([heading[: len(rows[0])], *rows]) if rows else f"No {section}."

    return "\n\n".join(table(section, list(map(cells, rows))) for section, rows in sections.items())


def run(arguments: argparse.Namespace) -> int:
    from bridge._files.models import Model

    with Model(arguments.file) as model:
        sections = sections_of(model)
    metadata = {
        str(key): value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in model.contents.metadata.items()
    }
    if arguments.json:
        print(json.dumps({**sections, "metadata": metadata}))
    else:
        weights = [row for rows in sections.values() for row in rows if "nbytes" in row]
        size, nbytes = (sum(row[field] for row in weights) for field in ("size", "nbytes"))
        print(f"{tables(sections)}\n\nIn all: {len(weights):,} tensors, {size:,} values, {nbytes:,} bytes.")
        if metadata:
            rows = [list(map(models.printable, pair)) for pair in metadata.items()]
            print(f"\n{columns([['metadata', 'value'], *rows])}")
    models.print_notes(model.notes())
    return 0
