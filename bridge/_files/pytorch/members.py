"""Says what each unpickled object holds, and under which names."""

import posixpath
from collections.abc import Container
from typing import Any, NamedTuple

from bridge._files.budgets import Budget
from bridge._files.pytorch.arrays import is_array, is_scalar, objects_in, scalar_value, spelled_bytes
from bridge._files.pytorch.layouts import Saved
from bridge._files.pytorch.scripts import ScriptClasses
from bridge._files.pytorch.stand_ins import StandIn
from bridge._files.pytorch.storages import Storage
from bridge._files.pytorch.unpickling import DICT, counts, pairs_in, text

# A member's name, what follows that in a longer name, the member, and whether it belongs in the result.
Member = tuple[str, str, Any, bool]

_COST_OF_A_LOOK = 8
_SMALLEST_BLOB = 1024
_HOLDERS = frozenset((StandIn, Storage, list, tuple, bytes, bytearray))
# Calls that give their first argument, or something with the same members.
_WRAPPERS = frozenset(
    [
        *((module, name) for module in ("builtins", "__builtin__") for name in ("set", "frozenset")),
        ("collections", "Counter"),
        ("torch.nn.parameter", "Parameter"),
        ("torch.autograd.variable", "Variable"),
        ("torch.jit._pickle", "build_tensorlist"),
        ("torch.jit._pickle", "restore_type_tag"),
        ("torch.fx.graph_module", "reduce_graph_module"),
        ("torch._utils", "_rebuild_parameter"),
        ("torch._utils", "_rebuild_parameter_with_state"),
    ]
)
_SPARSE_PARTS = {
    "torch.sparse_coo": ("indices", "values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}


class Shape(NamedTuple):
    """The shape of a sparse tensor, which is given beside its parts."""

    extents: tuple[int, ...]


class Blob(NamedTuple):
    """Bytes in a form of their own, such as another file. They may hold weights."""

    nbytes: int


def _label(key: Any, position: int) -> str:
    if type(key) is str:
        return key
    key = _plain(key)
    if type(key) in (str, bytes):
        return text(key)
    if type(key) is tuple and len(key) <= 8:
        key = tuple(map(_plain, key))
        return str(key if all(map(_is_short, key)) else position)
    return str(key if _is_short(key) else position)


def _plain(key: Any) -> Any:
    """The string or number that a key stands for, if there is one."""
    key = spelled_bytes(key)
    if type(key) is not StandIn or not key.args:
        return key
    if is_scalar(key):
        return scalar_value(key)
    if len(key.args) == 1:  # Such as the member of an enum.
        return key.args[0]
    if key.origin[0].startswith("pathlib") and len(key.args) <= 64 and all(map(_is_short, key.args)):
        return posixpath.join(*key.args)
    return key


def _is_short(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= 200
    return value is None or type(value) in (bool, float) or (type(value) is int and value.bit_length() <= 64)


def _merged(*parts: Any) -> list[Member]:
    """Objects whose members count as their holder's own."""
    return [("", "", part, True) for part in parts if type(part) in _HOLDERS]


def _state(state: Any) -> list[Member]:
    """The state of an object with slots is two dicts, and Python leaves out one that is empty."""
    if type(state) is tuple and len(state) == 2 and all(each is None or _is_dict(each) for each in state):
        return _merged(*state)
    return _merged(state)


def _is_dict(value: Any) -> bool:
    return type(value) is StandIn and value.origin == DICT


def _is_packed(value: Any) -> bool:
    """Whether it is an object of C++, in which a quantized module keeps its weights."""
    if type(value) is not StandIn:
        return False
    return value.origin[1] == "ScriptObject" or value.origin[0].startswith("__torch__.torch.classes")


class Members:
    def __init__(self, saved: Saved, work: Budget) -> None:
        self._classes, self._work = saved.script_classes, work

    def of(self, value: Any) -> list[Member] | StandIn | Storage | Shape | Blob:
        """Its members, or else what it is."""
        if type(value) in (list, tuple):
            return self._numbered(value)
        if type(value) is StandIn:
            if value.args is None:
                return []
            if value.origin != DICT and (special := self._of_special(value)) is not None:
                return special
            data = spelled_bytes(value)
            if type(data) not in (str, bytes, bytearray):
                return self._of_object(value)
            value = data
        if type(value) in (str, bytes, bytearray):
            return Blob(len(value)) if len(value) >= _SMALLEST_BLOB else []
        return value if type(value) in (Storage, Shape) else []

    def _numbered(self, items: Any) -> list[Member]:
        self._work.spend(_COST_OF_A_LOOK * len(items))
        return [(str(index), "/", item, True) for index, item in enumerate(items) if type(item) in _HOLDERS]

    def _labelled(self, mapping: Any) -> list[tuple[str, Any]]:
        labelled = []
        for position, (key, value) in enumerate(pairs_in(mapping) if type(mapping) is StandIn else ()):
            label = _label(key, position)
            self._work.spend(4 * _COST_OF_A_LOOK + len(label))
            labelled.append((label, value))
        return labelled

    def _of_special(self, made: StandIn) -> list[Member] | StandIn | None:
        (module, name), arguments = made.origin, made.args or ()
        if made.origin in _WRAPPERS:
            # Before PyTorch 0.4, the state of a variable began with its tensor.
            first, state = (arguments, made.state) if arguments else (made.state or (), None)
            return _merged(*first[:1]) + _state(arguments[3] if len(arguments) == 4 else state)
        if name == "OptimizedModule" and module.startswith("torch.") and arguments:  # From torch.compile.
            return [("_orig_mod", ".", arguments[0], True)]
        if is_array(made):
            objects = objects_in(made)
            return made if objects is None else self._numbered(objects)
        if made.origin == ("jax._src.array", "_reconstruct_array"):
            array = arguments[0](*arguments[1][:9])
            array.__setstate__(arguments[2])
            return _merged(array)
        if is_scalar(made):  # A number, as one of Python's is.
            return []
        if module in ("torch", "torch.cuda") and name.endswith("Tensor"):
            return made
        if made.origin == ("torch.storage", "_load_from_bytes"):
            return made
        if module in ("torch._utils", "torch._tensor", "torch.tensor") and name.startswith("_rebuild_"):
            return self._of_tensor(made, name, arguments)
        if self._classes and _is_dict(made.state):
            declared = self._classes.state_of(made.origin)
            return None if declared is None else self._of_script_module(self._classes, made.state, declared)
        return None

    def _of_tensor(self, made: StandIn, builder: str, arguments: tuple[Any, ...]) -> list[Member] | StandIn:
        if builder in ("_rebuild_from_type", "_rebuild_from_type_v2"):
            build, _subclass, parts, state = arguments
            if build.origin[1] == "_rebuild_wrapper_subclass":  # All of its values are in its attributes.
                return _state(state) or build(*parts[:9])
            return _merged(build(*parts[:9])) + _state(state)
        if builder in ("_rebuild_sparse_tensor", "_rebuild_sparse_csr_tensor"):
            layout, parts = arguments
            names = _SPARSE_PARTS[text(layout.args[0])]
            members = [(name, "/", part, True) for name, part in zip(names, parts, strict=False)]
            return [*members, ("size", "/", Shape(counts(parts[len(names)])), True)]
        if builder == "_rebuild_nested_tensor":
            names = ("values", "sizes", "strides", "offsets")
            return [(name, "/", part, True) for name, part in zip(names, arguments, strict=True)]
        return made

    def _of_object(self, made: StandIn) -> list[Member]:
        labelled = self._labelled(made)
        fields = dict(labelled)
        if "_parameters" in fields and "_modules" in fields:
            return self._of_module(fields)
        members = [(label, "/", value, True) for label, value in labelled if type(value) in _HOLDERS]
        # An optimizer's state has tensors for keys, and they are nearly always given under another name.
        members += [("key", "/", key, False) for key, _ in made.pairs or () if type(key) in (StandIn, tuple)]
        if made.args and made.origin != ("collections", "OrderedDict"):
            members += self._numbered(made.args)
        return members + self._numbered(made.appended or ()) + _state(made.state) + _merged(made.callee)

    def _of_module(self, fields: dict[str, Any]) -> list[Member]:
        transient = fields.pop("_non_persistent_buffers_set", None)
        if type(transient) is StandIn:  # Before protocol 4, a set is a call on a list.
            transient = transient.args[0] if transient.args else ()
        self._work.spend(_COST_OF_A_LOOK * len(transient or ()))
        left_out = {name for name in transient or () if type(name) is str}
        members: list[Member] = []
        for group, separator in (("_parameters", "/"), ("_buffers", "/"), ("_modules", ".")):
            for name, value in self._labelled(fields.pop(group, None)):
                members.append((name, separator, value, group != "_buffers" or name not in left_out))
        members += [(name, "/", value, _is_packed(value)) for name, value in fields.items()]
        return [member for member in members if type(member[2]) in _HOLDERS]

    def _of_script_module(
        self, classes: ScriptClasses, state: StandIn, declared: Container[str]
    ) -> list[Member]:
        members: list[Member] = []
        for name, value in self._labelled(state):
            if type(value) is StandIn and classes.state_of(value.origin) is not None:
                members.append((name, ".", value, True))
            elif type(value) in _HOLDERS:
                members.append((name, "/", value, name in declared or _is_packed(value)))
        return members
