"""Turns a nested container into tensors under joined names."""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy

from bridge._convert import rebuild
from bridge._files.reporting import quoted
from bridge._frameworks import composite_of
from bridge._ingest.dispatch import ingest
from bridge._ingest.tables import columns_of
from bridge.core.errors import BridgeError, DTypeError, LayoutError
from bridge.core.tensor import Tensor

DEEPEST_NESTING = 100
# A framework's registry writes a step as .name, ['name'], [0] or [<flat index 0>].
_STEP = re.compile(r"""\.(.*)|\[(?:'(.*)'|"(.*)"|<flat index (\d+)>|(.*))\]|(.*)""", re.DOTALL)

# A NumPy array stands for strings, or for a plain number, which is never cast.
Leaf: TypeAlias = "Tensor | numpy.ndarray[Any, Any]"
_Path: TypeAlias = tuple[object, ...]


def _name_of(path: _Path) -> str:
    return "/".join(_name_of(key) if isinstance(key, tuple) else str(key) for key in path)


def _children(obj: object) -> list[tuple[_Path, object]] | None:
    """None for a leaf."""
    if isinstance(obj, numpy.ndarray | Tensor) or not (
        rebuild.is_container(obj) or rebuild.pytree_module(obj)
    ):
        return None
    if isinstance(obj, set | frozenset):
        raise TypeError("A set has no order, so its members would have no lasting names.")
    node = rebuild.take_apart(obj)
    keys = list(node.keys)
    if node.style == ".{}" and (registry := rebuild.pytree_module(obj)):
        # A field that its framework holds static, such as a training state's functions, is no leaf.
        steps, children, _ = registry.take_apart(obj)
        if set(steps) <= {f".{key}" for key in keys}:
            return [((step[1:],), child) for step, child in zip(steps, children, strict=True)]
    if node.style == "{}":
        if len(keys) == 1 and hasattr(obj, "shape"):  # It is a box around one array, as a Flax variable is.
            return [((), node.children[0])]
        keys = [step[step.lastindex or 0] for key in keys if (step := _STEP.fullmatch(key))]
    return [((key,), child) for key, child in zip(keys, node.children, strict=True)]


def _leaves(obj: object, path: _Path, depth: int) -> Iterator[tuple[_Path, object]]:
    if depth > DEEPEST_NESTING:
        raise LayoutError(f"Containers are nested more than {DEEPEST_NESTING} deep, or one holds itself.")
    children = _children(obj)
    if children is None and obj is not None:
        yield path, obj
    for step, child in children or ():
        yield from _leaves(child, path + step, depth + 1)


def _as_leaf(obj: object) -> Leaf:
    if isinstance(obj, str | bytes | int | float | complex | numpy.generic):
        array = numpy.asarray(obj)
        if array.dtype.kind not in "SU":
            ingest(array)  # It refuses a date, or an integer of more than 64 bits.
        return array
    if isinstance(obj, numpy.ndarray) and obj.dtype.kind in "SU":
        return obj
    try:
        return ingest(obj)
    except (BridgeError, TypeError):
        if (composite := composite_of(obj)) is None:
            raise
        raise LayoutError(f"The formats hold no {composite.kind} tensors. Save its dense parts.") from None


def flattened(container: object) -> dict[str, Leaf]:
    """Each leaf under its keys, joined with "/". None is no leaf."""
    columns = columns_of(container)
    if columns is None and _children(container) is None:
        raise TypeError(
            f"save takes a container, such as a dict from names to tensors, not {type(container).__name__}."
            + " Give its state_dict()." * hasattr(container, "state_dict")
        )
    leaves: dict[str, Leaf] = {}
    paths: dict[str, _Path] = {}
    for path, obj in _leaves(container if columns is None else columns, (), 0):
        name = _name_of(path)
        if paths.setdefault(name, path) is not path:
            raise ValueError(
                f"The paths {list(paths[name])} and {list(path)} would both be saved as {quoted(name)}."
            )
        try:
            leaves[name] = _as_leaf(obj)
        except BridgeError as error:
            error.args = (f"Cannot save {quoted(name)}: {error}",)
            raise
        except TypeError as error:
            raise DTypeError(f"Cannot save {quoted(name)}: {error}") from None
    return leaves
