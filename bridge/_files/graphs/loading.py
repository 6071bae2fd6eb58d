"""Opens a graph file of any kind, and reads its constants or its inputs."""

from __future__ import annotations

import mmap
import os
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from bridge._convert.specs import TensorSpec
from bridge._files.foreign import refuse_if_foreign
from bridge._files.graphs.binary import binary_graphs
from bridge._files.graphs.nodes import constants_in, placeholders_in, variables_in
from bridge._files.graphs.text import text_graphs
from bridge._files.mapping import map_file
from bridge._files.reporting import Notes, listed, naming, quoted
from bridge.core.datatype import DataType
from bridge.core.errors import FormatError, SpecError

if TYPE_CHECKING:
    from typing_extensions import Buffer

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_MOST_META_GRAPHS = 1000
_DATA_TYPES = {member.value: member for member in DataType if member}


def _file_at(path: str) -> str:
    if not os.path.isdir(path):
        return path
    for name in SAVED_MODEL_NAMES:
        if os.path.isfile(file := os.path.join(path, name)):
            return file
    raise FormatError(f"{path!r}: The folder has no {' or '.join(SAVED_MODEL_NAMES)}.")


class GraphFile:
    """The one graph that a file is read for. `other_formats` names what else the file was tried as."""

    def __init__(self, path: str | os.PathLike[str], notes: Notes, other_formats: str = "") -> None:
        self.path = _file_at(os.fsdecode(path))
        self._notes, self._note = notes, partial(notes.add, self.path)
        self._variable_names: list[str] | None = None
        with naming(self.path):
            self._graph = self._choose_graph(map_file(self.path), other_formats)

    def _choose_graph(self, data: mmap.mmap, other_formats: str) -> Buffer:
        for found in (binary_graphs(data), text_graphs(self.path, data, self._note)):
            if graphs := list(islice(found, _MOST_META_GRAPHS + 1)):
                break
        else:
            refuse_if_foreign(data)
            raise FormatError(
                f"This is not {other_formats}a GraphDef, MetaGraphDef or SavedModel, in binary or in UTF-8 "
                f"text, or it is truncated before its first node. It starts with {data[:32]!r}."
            )
        if len(graphs) > _MOST_META_GRAPHS:
            raise FormatError(f"The SavedModel has more than {_MOST_META_GRAPHS} MetaGraphs.")
        tags, graph = min(graphs, key=lambda entry: (entry[0] != ["serve"], "serve" not in entry[0]))
        if len(graphs) > 1:
            self._note(f"Of its {len(graphs)} MetaGraphs, read the one tagged {quoted(','.join(tags))}.")
        return graph

    def constants(self) -> dict[str, Any]:
        with naming(self.path):
            constants, left_out, self._variable_names = constants_in(self._graph)
        self._notes.add_left_out(self.path, "constants", left_out)
        return constants

    def variable_names(self) -> list[str]:
        if self._variable_names is None:
            with naming(self.path):
                self._variable_names = variables_in(self._graph)
        return self._variable_names

    def inputs(self) -> dict[str, TensorSpec]:
        with naming(self.path):
            return {name: self._spec(name, *form) for name, form in placeholders_in(self._graph).items()}

    def _spec(self, name: str, shape: list[int] | None, number: int) -> TensorSpec:
        if number not in _DATA_TYPES:
            self._note(f"Input {quoted(name)} has the unknown dtype {number}, so its spec allows any.")
        try:
            return TensorSpec(shape, _DATA_TYPES.get(number), name)
        except SpecError as error:
            raise FormatError(f"node {quoted(name)}: {error}") from None


def load_constants(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the constants of a TensorFlow graph. Warn if it also has variables, which `load` reads.

    Parameters
    ----------
    path : str or path-like
        A GraphDef, a MetaGraphDef, or a SavedModel or its folder, in binary or in text.

    Returns
    -------
    dict
        The constants by name. Each is a Tensor, except that strings are a NumPy object array of bytes.
        A binary file is mapped copy-on-write, and stays mapped while any view of it lives.

    Raises
    ------
    FormatError
        If the file is truncated, corrupt or not a graph.
    OSError
        If it cannot be read.
    ModuleNotFoundError
        If it is text and protobuf is not installed.
    """
    notes = Notes()
    file = GraphFile(path, notes)
    constants = file.constants()
    if variables := file.variable_names():
        notes.add(
            file.path,
            f"The graph has variables ({listed(variables)}), whose trained values are not among its "
            "constants. bridge.load reads them from its checkpoint.",
        )
    notes.warn()
    return constants


def load_inputs(path: str | os.PathLike[str]) -> dict[str, TensorSpec]:
    """Read what the inputs of a TensorFlow graph must be.

    Parameters
    ----------
    path : str or path-like
        A GraphDef, a MetaGraphDef, or a SavedModel or its folder, in binary or in text.

    Returns
    -------
    dict
        A TensorSpec for each placeholder of the main graph, by name.

    Raises
    ------
    FormatError
        If the file is truncated, corrupt or not a graph.
    OSError
        If it cannot be read.
    ModuleNotFoundError
        If it is text and protobuf is not installed.
    """
    notes = Notes()
    inputs = GraphFile(path, notes).inputs()
    notes.warn()
    return inputs
