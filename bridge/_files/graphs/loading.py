"""`load_constants` and `load_inputs`."""

import os
from typing import Any

from bridge._convert.specs import TensorSpec
from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.folders import SAVED_MODEL_NAMES
from bridge._files.graphs.reading import GraphFile
from bridge._files.loading import read_entries
from bridge._files.models import Model
from bridge._files.registry import SHARD_INDEX, format_by_contents
from bridge._files.reporting import error_in, listed, warn
from bridge.core.errors import FormatError


def _file_at(path: str | os.PathLike[str]) -> str:
    path = os.fsdecode(path)
    if not os.path.isdir(path):
        return path
    for name in SAVED_MODEL_NAMES:
        if os.path.isfile(file := os.path.join(path, name)):
            return file
    raise error_in(path, f"The folder has no {' or '.join(SAVED_MODEL_NAMES)}.")


def _read_graph(file: File) -> Contents:
    if (found := format_by_contents(file)) and found is not SHARD_INDEX:
        raise FormatError(f"This is {found.description}, and not a graph. Try bridge.load.")
    contents = Contents()
    contents.graph = GraphFile(file, contents.notes)
    return contents


def _read_constants(file: File) -> Contents:
    contents = _read_graph(file)
    assert contents.graph is not None
    contents.entries = contents.graph.constants()
    if variables := contents.graph.variable_names():
        contents.notes.append(
            f"The graph has variables ({listed(variables)}), whose trained values are not among its "
            "constants. bridge.load reads them from its checkpoint."
        )
    return contents


def load_constants(path: str | os.PathLike[str], *, mmap: bool = False) -> dict[str, Any]:
    """Read the constants of a TensorFlow graph. Warn if it also has variables, which `load` reads.

    Parameters
    ----------
    path : str or path-like
        A GraphDef, a MetaGraphDef, or a SavedModel or its folder, in binary or in text.
    mmap : bool
        Map the large constants of a binary file, as `load` does. You promise to leave the file alone.

    Returns
    -------
    dict
        The constants by name. Each is a Tensor, except that strings are a NumPy object array of bytes.

    Raises
    ------
    FormatError
        If the file is truncated, corrupt or not a graph.
    OSError
        If it cannot be read.
    ModuleNotFoundError
        If it is text and protobuf is not installed.
    """
    with Model(_file_at(path), read=_read_constants) as model:
        constants = read_entries(model, mmap)
    warn(model.notes())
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
    with Model(_file_at(path), read=_read_graph) as model:
        assert model.contents.graph is not None
        inputs = model.contents.graph.inputs()
    warn(model.notes())
    return inputs
