"""Reads a graph file of any kind: its constants, its inputs, and where its variables are."""

from __future__ import annotations

import sys
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from bridge._convert.specs import TensorSpec
from bridge._files.access import File
from bridge._files.entries import BYTE, Contents, Listed, Stored
from bridge._files.graphs.binary import binary_graphs
from bridge._files.graphs.nodes import constants_in, placeholders_in, variables_in
from bridge._files.graphs.text import text_graphs
from bridge._files.reporting import left_out, listed, naming, quoted
from bridge._files.unsupported import refuse_other_format
from bridge.core.datatype import DataType
from bridge.core.errors import FormatError, SpecError
from bridge.core.tensor import Tensor
from bridge.core.wrap import wrap

if TYPE_CHECKING:
    from typing_extensions import Buffer

# The registry tries a file as a graph last.
_OTHER_FORMATS = "a file of safetensors, PyTorch, NumPy, ONNX, Keras or GGUF, a TensorFlow checkpoint, nor "
_MOST_META_GRAPHS = 1000
_DATA_TYPES = {member.value: member for member in DataType if member}
# A smaller constant is copied as the scan passes it, which costs less than reading it later.
_SMALLEST_LEFT_IN_FILE = 4096


class GraphFile:
    """The one graph that a file is read for. It maps the file, so drop it once it has been read."""

    def __init__(self, file: File, notes: list[str], other_formats: str = "") -> None:
        self._file, self._notes = file, notes
        self._variable_names: list[str] | None = None
        self._mapping = file.map()
        self._graph = self._choose_graph(other_formats)

    def _choose_graph(self, other_formats: str) -> Buffer:
        graphs = list(islice(binary_graphs(self._mapping), _MOST_META_GRAPHS + 1))
        self._is_text = not graphs
        if self._is_text:
            graphs = list(islice(text_graphs(self._file), _MOST_META_GRAPHS + 1))
        if not graphs:
            refuse_other_format(self._file.start)
            raise FormatError(
                f"This is not {other_formats}a GraphDef, MetaGraphDef or SavedModel, in binary or in UTF-8 "
                f"text, or it is truncated near its start. It starts with {self._file.start[:32]!r}."
            )
        if len(graphs) > _MOST_META_GRAPHS:
            raise FormatError(f"The SavedModel has more than {_MOST_META_GRAPHS} MetaGraphs.")
        tags, graph = min(graphs, key=lambda entry: (entry[0] != ["serve"], "serve" not in entry[0]))
        if len(graphs) > 1:
            self._notes.append(
                f"Of its {len(graphs)} MetaGraphs, read the one tagged {quoted(','.join(tags))}."
            )
        return graph

    def constants(self) -> dict[str, Listed]:
        """None of them is a view of the mapping."""
        smallest_view = sys.maxsize if self._is_text else _SMALLEST_LEFT_IN_FILE
        with naming(self._file.path):
            constants, unread, self._variable_names = constants_in(self._graph, smallest_view)
        self._notes += left_out("constants", unread)
        mapped_at, size = wrap(self._mapping, BYTE, 0).data_ptr, self._file.size
        for name, value in constants.items():
            if type(value) is Tensor and 0 <= (offset := value.data_ptr - mapped_at) < size:
                constants[name] = Stored(self._file.span(offset, value.nbytes), value.dtype, value.shape)
        return constants

    def variable_names(self) -> list[str]:
        if self._variable_names is None:
            with naming(self._file.path):
                self._variable_names = variables_in(self._graph)
        return self._variable_names

    def inputs(self) -> dict[str, TensorSpec]:
        with naming(self._file.path):
            return {name: self._spec(name, *form) for name, form in placeholders_in(self._graph).items()}

    def _spec(self, name: str, shape: list[int] | None, number: int) -> TensorSpec:
        if number not in _DATA_TYPES:
            self._notes.append(
                f"Input {quoted(name)} has the unknown dtype {number}, so its spec allows any."
            )
        try:
            return TensorSpec(shape, _DATA_TYPES.get(number), name)
        except SpecError as error:
            raise FormatError(f"node {quoted(name)}: {error}") from None


def read(file: File) -> Contents:
    """The variables of a graph, from its checkpoint, or the constants of one that is frozen."""
    notes: list[str] = []
    graph = GraphFile(file, notes, _OTHER_FORMATS)
    if not (variables := graph.variable_names()):
        return Contents(graph.constants(), notes=notes, is_checked=True, kind="constants", graph=graph)

    from bridge._files.checkpoints import bundle, locating

    try:
        index = locating.index_beside(file, notes)
    except FormatError as error:
        missing = f"The graph has variables ({listed(variables)}). {error}"
        return Contents(
            graph.constants(), notes=notes, is_checked=True, kind="constants", graph=graph, missing=missing
        )
    contents = bundle.read(file.files.open(index))
    notes += contents.notes
    return replace(contents, notes=notes, graph=graph)
