"""Takes a container apart, and makes one of the same type and attributes around new contents."""

import contextlib
import copy
import sys
from collections import ChainMap, OrderedDict, UserDict, UserList, deque
from collections.abc import Callable, ItemsView, Iterable, KeysView, Mapping, Sequence, ValuesView
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from bridge._ingest.instances import has_own_protocol, is_sparse
from bridge.core import hooks
from bridge.core.errors import LayoutError, passing_through, refused_by

_MUTABLE_SEQUENCES = (list, deque, UserList)
_COLLECTIONS = (set, frozenset, KeysView, ValuesView, ItemsView)


class Node(NamedTuple):
    style: str  # How a key is written in a path.
    keys: Iterable[Any]
    children: Sequence[Any]
    build: Callable[[list[Any]], Any]
    is_sequence: bool = False
    is_always_new: bool = False  # Its callers expect to change the result without changing the original.


def _is_dataclass(obj: object) -> bool:
    return hasattr(type(obj), "__dataclass_fields__")


def _is_namespace(obj: object) -> bool:
    return isinstance(obj, (SimpleNamespace, getattr(sys.modules.get("argparse"), "Namespace", ())))


def is_container(obj: object) -> bool:
    """Whether it is one of the standard library's kinds. The caller knows that its type is no array's."""
    if isinstance(obj, (dict, tuple, *_MUTABLE_SEQUENCES, Mapping, *_COLLECTIONS)):
        return True
    return (_is_dataclass(obj) or _is_namespace(obj)) and not has_own_protocol(obj)


def pytree_module(obj: object) -> Any:
    """The part of an adapter whose framework has `obj` registered as a pytree node, or None."""
    if obj is None or has_own_protocol(obj) or is_sparse(type(obj)):
        return None
    for part in hooks.frameworks().parts_in_use("pytrees"):
        if part.is_node(obj):
            return part
    return None


def _carry_attributes(original: Any, rebuilt: Any) -> Any:
    for name, value in getattr(original, "__dict__", {}).items():
        vars(rebuilt).setdefault(name, value)
    return rebuilt


def _mutable_sequence(original: Any, items: list[Any]) -> Any:
    rebuilt = copy.copy(original)
    rebuilt.clear()
    rebuilt.extend(items)
    return rebuilt


def _tuple(original: Sequence[Any], items: list[Any]) -> Any:
    kind: Any = type(original)
    # A tuple class written in Python may have any constructor; those written in C take a sequence.
    written_in_c = hasattr(kind, "n_sequence_fields")
    return _carry_attributes(original, kind(items) if written_in_c else tuple.__new__(kind, items))


def _collection(original: Any, items: list[Any]) -> Any:
    if isinstance(original, set | frozenset):
        with contextlib.suppress(TypeError):  # Most frameworks' tensors cannot be hashed.
            return type(original)(items)
    return items


def _refilled(original: Any, items: dict[Any, Any]) -> Any:
    rebuilt = copy.copy(original)
    if rebuilt is original:
        raise TypeError("immutable")
    for key, value in items.items():
        rebuilt[key] = value
    # Some mappings offer their items as attributes too.
    attributes = getattr(rebuilt, "__dict__", {})
    for name in attributes.keys() & items.keys():
        if attributes[name] is original[name]:
            attributes[name] = items[name]
    return rebuilt


def _constructed(original: Any, items: dict[Any, Any]) -> Any:
    return _carry_attributes(original, type(original)(items))


def _holds(mapping: Mapping[Any, Any], items: dict[Any, Any]) -> bool:
    # It may wrap the containers inside it in its own type, but must not convert a tensor.
    return len(mapping) == len(items) and all(
        mapping[key] is value or is_container(value) for key, value in items.items()
    )


def _mapping(original: Mapping[Any, Any], keys: list[Any], values: list[Any]) -> Any:
    items = dict(zip(keys, values, strict=True))
    # A shallow copy of any other mapping might share its store with the original.
    ways = (_refilled, _constructed) if isinstance(original, dict | UserDict | ChainMap) else (_constructed,)
    for way in ways:
        with contextlib.suppress(Exception):  # Its constructor may want anything, such as an open file.
            if _holds(rebuilt := way(original, dict(items)), items):
                return rebuilt
    return items


def _with_attributes(original: Any, names: list[str], values: list[Any]) -> Any:
    rebuilt = copy.copy(original)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(rebuilt, name, value)  # Frozen ones too, and without __post_init__.
    return rebuilt


def _pytree(original: Any, unflatten: Callable[[list[Any]], Any], values: list[Any]) -> Any:
    try:
        return unflatten(values)
    except Exception as error:
        refusal = LayoutError(f"A {type(original).__name__} cannot hold the converted tensors: {error}")
        raise passing_through(refusal) from error


def _attribute_names(obj: Any) -> list[str]:
    if not _is_dataclass(obj):
        return list(vars(obj))
    import dataclasses  # Slow to import, and loaded already if there is an instance.

    return [field.name for field in dataclasses.fields(obj) if hasattr(obj, field.name)]


def _standard_node(obj: Any) -> Node:
    if isinstance(obj, tuple):
        fields = getattr(obj, "_fields", None)
        style, keys = (".{}", fields) if fields else ("[{}]", range(len(obj)))
        return Node(style, keys, obj, partial(_tuple, obj), is_sequence=True)
    if isinstance(obj, (*_MUTABLE_SEQUENCES, *_COLLECTIONS)):
        build = partial(_collection if isinstance(obj, _COLLECTIONS) else _mutable_sequence, obj)
        return Node("[{}]", range(len(obj)), list(obj), build, True, isinstance(obj, list))
    if isinstance(obj, dict) or (isinstance(obj, Mapping) and not _is_dataclass(obj)):
        try:
            items = dict(obj.items())  # This reads a file's arrays, if it is a mapping of those.
        except Exception as error:
            raise refused_by(obj, error) from error
        is_new = isinstance(obj, dict) or hasattr(obj, "__exit__")  # A result must outlive an open file.
        build = partial(_mapping, obj, list(items))
        return Node("[{!r}]", items, list(items.values()), build, is_always_new=is_new)
    names = _attribute_names(obj)
    children = list(map(partial(getattr, obj), names))
    return Node(".{}", names, children, partial(_with_attributes, obj, names), False, _is_dataclass(obj))


def take_apart(obj: Any) -> Node:
    node = _standard_node(obj) if is_container(obj) else None
    if node is not None and type(obj) in (tuple, OrderedDict):
        return node
    framework = pytree_module(obj)
    # A dataclass or a mapping may keep more than its fields or items, as Flax's modules do.
    if node is not None and (framework is None or not framework.has_more_leaves(obj, node.children)):
        return node
    steps, children, unflatten = framework.take_apart(obj)
    return Node("{}", steps, children, partial(_pytree, obj, unflatten))
