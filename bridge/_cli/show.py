"""List a model's weights, and the inputs and constants of a TensorFlow graph."""

from __future__ import annotations

import argparse
import json
import math
import sys
from typing import TYPE_CHECKING, Any

import numpy

from bridge._cli.table import columns
from bridge._convert.convert import to
from bridge.core.datatype import DataType
from bridge.core.tensor import Tensor
from bridge.core.wrap import wrap

if TYPE_CHECKING:
    from bridge._files.loading import Model

FILE_HELP = "a TensorFlow checkpoint, SavedModel or graph, a safetensors file or index, or an npy or npz file"
VALUES_SHOWN = 6
LONGEST_STRING_SHOWN = 40


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help=FILE_HELP)
    parser.add_argument(
        "--no-verify", dest="verify", action="store_false", help="skip a checkpoint's checksums"
    )


def print_notes(model: Model) -> None:
    for note in filter(None, [*model.notes, model.missing_variables]):
        print(note, file=sys.stderr)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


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


def _string_bytes(strings: Any) -> int:
    if strings.dtype != object:
        return int(strings.nbytes)
    if strings.size and not any(strings.strides):
        return int(len(strings[(0,) * strings.ndim]) * strings.size)
    return sum(map(len, strings.ravel()))


def _first_values(value: Any) -> list[Any]:
    count = min(value.size, VALUES_SHOWN)
    if isinstance(value, Tensor) and value.dtype.bits < 8 and not value.dtype.padded:
        return list(to(wrap(value.data_ptr, value.dtype, count, nbytes=value.nbytes), "numpy"))
    array = numpy.asarray(value)
    return [array[numpy.unravel_index(position, array.shape)] for position in range(count)]


def _describe(values: dict[str, Any], tensorflow_names: bool) -> list[dict[str, Any]]:
    def dtype_name(value: Any) -> str:
        name: str = value.dtype.name if isinstance(value, Tensor) else "string"
        return DataType.parse(name).name if tensorflow_names else name

    return [
        {
            "name": name,
            "dtype": dtype_name(value),
            "shape": value.shape,
            "size": value.size,
            "nbytes": value.nbytes if isinstance(value, Tensor) else _string_bytes(value),
            "values": list(map(_json_value, _first_values(value))),
        }
        for name, value in values.items()
    ]


def _sections(model: Model) -> dict[str, list[dict[str, Any]]]:
    if model.tensors is not None:
        return {"tensors": _describe(model.tensors, tensorflow_names=False)}
    sections = {}
    if model.graph is not None:
        sections["inputs"] = [
            {"name": name, "dtype": getattr(spec.dtype, "name", None), "shape": spec.shape}
            for name, spec in model.graph.inputs().items()
        ]
        sections["constants"] = _describe(model.graph.constants(), tensorflow_names=True)
    if model.variables is not None:
        sections["variables"] = _describe(model.variables, tensorflow_names=True)
    return sections


def _values_text(entry: dict[str, Any]) -> str:
    shown = list(map(repr if entry["dtype"] in ("DT_STRING", "string") else str, entry["values"]))
    return " ".join(shown + ["..."] * (entry["size"] > VALUES_SHOWN))


def _table(section: str, entries: list[dict[str, Any]]) -> str:
    from bridge._convert.specs import shape_text
    from bridge._files.reporting import quoted

    def row(entry: dict[str, Any]) -> tuple[str, ...]:
        name = quoted(entry["name"])
        plain = name[1:-1] == entry["name"] != ""
        start = entry["name"] if plain else name, entry["dtype"] or "?", shape_text(entry["shape"])
        return (*start, f"{entry['nbytes']:,}", _values_text(entry)) if "values" in entry else start

    if not entries:
        return f"No {section}."
    rows = list(map(row, entries))
    heading = (section.removesuffix("s"), "dtype", "shape", "bytes", "values")
    return columns([heading[: len(rows[0])], *rows])


def run(arguments: argparse.Namespace) -> int:
    from bridge._files.loading import Model

    model = Model(arguments.file, arguments.verify)
    sections = _sections(model)
    if arguments.json:
        print(json.dumps(sections, allow_nan=False))
    else:
        print("\n\n".join(_table(section, entries) for section, entries in sections.items()))
    print_notes(model)
    return 0
