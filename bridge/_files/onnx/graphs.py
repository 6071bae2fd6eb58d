"""Finds the tensors of a model: in its graph, in the graphs inside that, and in its functions."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy

from bridge._files.access import Decoded, File
from bridge._files.budgets import expansion_budget
from bridge._files.entries import Contents, Listed, filling
from bridge._files.names import DistinctNames
from bridge._files.onnx.messages import FIXED32, VARINT, Message
from bridge._files.onnx.tensors import NAME, Listing, Tensors, key_values, strings
from bridge._files.reporting import naming
from bridge.core.dtype import dtype
from bridge.core.errors import FormatError


class _Model:
    GRAPH, METADATA, TRAINING, FUNCTIONS = 7, 14, 20, 25


class _Training:
    GRAPHS = (1, 2)


class _Function:
    NAME, NODES, DEFAULTS = 1, 7, 11


class _Graph:
    NODES, INITIALIZERS, SPARSE_INITIALIZERS = 1, 5, 15


class _Node:
    OUTPUTS, NAME, OPERATOR, ATTRIBUTES, DOMAIN = 2, 3, 4, 5, 7


class _Attribute:
    NAME, FLOAT, INT, STRING, FLOATS, INTS, STRINGS, TYPE, REFERENCE = 1, 2, 3, 4, 7, 8, 9, 20, 21
    # Each as one, and as a list.
    TENSORS, GRAPHS, SPARSE_TENSORS = (5, 10), (6, 11), (22, 23)
    HOLDERS = sum(1 << number for number in (*TENSORS, *GRAPHS, *SPARSE_TENSORS))


class _Sparse:
    VALUES, INDICES, DIMS = 1, 2, 3


# By an attribute's type: the field that has its values, their dtype, and whether they are a list.
_NUMBERS = {
    1: (Listing(_Attribute.FLOAT, FIXED32, 4), dtype("float32"), False),
    2: (Listing(_Attribute.INT, VARINT, 8), dtype("int64"), False),
    6: (Listing(_Attribute.FLOATS, FIXED32, 4), dtype("float32"), True),
    7: (Listing(_Attribute.INTS, VARINT, 8), dtype("int64"), True),
}
_STRING_TYPE, _STRINGS_TYPE = 3, 8
_LIST_TYPES = (6, 7, _STRINGS_TYPE)
# Its operators, such as LinearClassifier and TreeEnsembleRegressor, keep their weights in lists.
_CLASSICAL_DOMAIN = "ai.onnx.ml"


def _parts(message: Message, numbers: tuple[int, ...]) -> list[Message]:
    return [part for number in numbers for part in message.parts(number)]


class ModelReader:
    def __init__(self, file: File) -> None:
        self._tensors, self._expansion = Tensors(file), expansion_budget(file.size)
        self._path = file.path
        self._contents, self._names = Contents(), DistinctNames()
        self._graphs: deque[Message] = (
            deque()
        )  # An outer graph is read first, so it has first call on a name.

    def read(self, model: Message) -> Contents:
        self._graphs.extend(model.parts(_Model.GRAPH))
        if not self._graphs:
            raise FormatError("The ONNX model has no graph, so it is truncated or corrupt.")
        self._contents.metadata.update(key_values(model, _Model.METADATA))
        for training in model.parts(_Model.TRAINING):
            self._graphs.extend(_parts(training, _Training.GRAPHS))
        self._read_graphs()
        for function in model.parts(_Model.FUNCTIONS):
            for node in function.parts(_Function.NODES):
                self._read_node(node)
            owner = function.text(_Function.NAME)
            for default in function.parts(_Function.DEFAULTS):
                self._read_holder(self._name_of(default, owner), default)
        self._read_graphs()
        return self._contents

    def _read_graphs(self) -> None:
        while self._graphs:
            graph = self._graphs.popleft()
            for tensor in graph.parts(_Graph.INITIALIZERS):
                self._add(tensor.text(NAME), partial(self._tensors.entry, tensor))
            for sparse in graph.parts(_Graph.SPARSE_INITIALIZERS):
                self._add_sparse("".join(part.text(NAME) for part in sparse.parts(_Sparse.VALUES)), sparse)
            for node in graph.parts(_Graph.NODES):
                self._read_node(node)

    def _read_node(self, node: Message) -> None:
        attributes, operator = node.parts(_Node.ATTRIBUTES), node.text(_Node.OPERATOR)
        if not attributes or operator == "ConstantOfShape":  # Its tensor is only the number to fill with.
            return
        domain, outputs = node.text(_Node.DOMAIN), node.parts(_Node.OUTPUTS)
        output = outputs[0].body().decode(errors="backslashreplace") if outputs else node.text(_Node.NAME)
        is_constant = operator == "Constant" and domain in ("", "ai.onnx")
        if operator == "EPContext":
            self._add(output, lambda: "its weights are compiled for one execution provider")
        for attribute in attributes:
            if attribute.has_any(_Attribute.HOLDERS):
                self._read_holder(output if is_constant else self._name_of(attribute, output), attribute)
            elif is_constant:
                self._read_values(output, attribute)
            elif domain == _CLASSICAL_DOMAIN and attribute.integer(_Attribute.TYPE) in _LIST_TYPES:
                self._read_values(self._name_of(attribute, output), attribute)

    def _name_of(self, attribute: Message, owner: str) -> str:
        self._expansion.spend(len(owner))
        return f"{owner}/{attribute.text(_Attribute.NAME)}"

    def _read_holder(self, name: str, attribute: Message) -> None:
        self._graphs.extend(_parts(attribute, _Attribute.GRAPHS))
        for tensor in _parts(attribute, _Attribute.TENSORS):
            self._add(name, partial(self._tensors.entry, tensor))
        for sparse in _parts(attribute, _Attribute.SPARSE_TENSORS):
            self._add_sparse(name, sparse)

    def _read_values(self, name: str, attribute: Message) -> None:
        kind = attribute.integer(_Attribute.TYPE)
        if attribute.has_any(1 << _Attribute.REFERENCE):  # In a function, whose caller has the value.
            return
        if kind in _NUMBERS:
            listing, element, is_list = _NUMBERS[kind]
            storage = self._tensors.listed(attribute, listing)
            if not is_list and not storage.nbytes:  # A writer may leave out a zero.
                storage = Decoded(listing.width, partial(bytes, listing.width))
            shape = (storage.nbytes // listing.width,) if is_list else ()
            self._add(name, partial(filling, storage, element, shape))
        elif kind == _STRINGS_TYPE:
            self._add(name, partial(strings, attribute, _Attribute.STRINGS))
        elif kind == _STRING_TYPE:
            self._add(name, lambda: numpy.array(["", *strings(attribute, _Attribute.STRING)][-1], object))

    def _add_sparse(self, name: str, sparse: Message) -> None:
        for part, number in (("values", _Sparse.VALUES), ("indices", _Sparse.INDICES)):
            for tensor in sparse.parts(number):
                self._add(f"{name}/{part}", partial(self._tensors.entry, tensor))
        dims = self._tensors.listed(sparse, Listing(_Sparse.DIMS, VARINT, 8))
        self._add(f"{name}/size", partial(filling, dims, dtype("int64"), (dims.nbytes // 8,)))

    def _add(self, name: str, build: Callable[[], Listed | str]) -> None:
        self._expansion.spend(len(name))
        with naming(self._path, name):
            entry: Any = build()
        found = self._contents.refused if isinstance(entry, str) else self._contents.entries
        found[self._names.claim(name)] = entry
