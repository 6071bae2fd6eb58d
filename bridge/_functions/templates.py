"""A template is a container, or a single value, with a Slot in the place of each tensor."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from bridge._convert.containers import map_leaves
from bridge._frameworks import framework_of, target_for
from bridge.core.errors import SpecError

# The owner of a tensor whose library is not a target.
NO_TARGET = ""

_PROTOCOLS = ("__dlpack__", "__array__", "__cuda_array_interface__", "__arrow_c_array__")
_PLAIN = (int, str, bytes, type(None))


def _owner_of(cls: type) -> str | None:
    """The framework whose tensors have this type, or None for a plain value."""
    name = framework_of(cls)
    if issubclass(cls, numpy.generic):
        return None
    if name is None:
        return NO_TARGET if hasattr(cls, "__dlpack__") else None
    has_protocol = any(hasattr(cls, protocol) for protocol in _PROTOCOLS)
    return name if has_protocol or issubclass(cls, target_for(name).native) else None


owner_of: Callable[[type], str | None] = functools.lru_cache(maxsize=1024)(_owner_of)


def is_tensor(leaf: object) -> bool:
    return owner_of(type(leaf)) is not None


def is_result(leaf: object) -> bool:
    # A float may depend on the arguments. As a plain value, it would have a gradient of zero.
    is_extension_scalar = isinstance(leaf, numpy.generic) and leaf.dtype.isbuiltin == 2
    return (
        is_tensor(leaf)
        or isinstance(leaf, (float, complex, numpy.number, numpy.bool_))
        or is_extension_scalar
    )


class Slot:
    __slots__ = ("position",)

    def __init__(self, position: int) -> None:
        self.position = position

    def __repr__(self) -> str:
        return "tensor"


def take_apart(value: Any, belongs: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """A template, and the leaves that belong in its slots."""
    taken: list[Any] = []

    def take(leaf: Any) -> Any:
        if not belongs(leaf):
            return leaf
        taken.append(leaf)
        return Slot(len(taken) - 1)

    return map_leaves(value, take), taken


def fill(template: Any, items: Sequence[Any]) -> Any:
    if type(template) is Slot:
        return items[template.position]
    return map_leaves(template, lambda leaf: items[leaf.position] if type(leaf) is Slot else leaf)


def _leaves(value: Any) -> list[Any]:
    return take_apart(value, lambda _: True)[1]


def match(template: Any, value: Any, what: str, exactly: bool = False) -> dict[int, Any]:
    """What `value` has in each slot. Keys may be in any order, and None fills no slot.

    With `exactly`, the plain values must be the template's too.
    """
    if type(template) is Slot:
        return {} if value is None else {template.position: value}
    if not exactly and (value is None or not any(type(leaf) is Slot for leaf in _leaves(template))):
        return {}
    if isinstance(template, _PLAIN):
        if not isinstance(value, _PLAIN) or value != template:
            raise SpecError(
                f"{what} {value if isinstance(value, _PLAIN) else Slot(0)!r} in place of {template!r}. A "
                "plain value must be the same for every item and in every run, so return it as a tensor."
            )
        return {}
    if isinstance(template, Mapping) and isinstance(value, Mapping):
        pairs = [(part, value.get(key)) for key, part in template.items()]
        fits = all(key in template for key in value)
    else:
        parts, values = _parts(template), _parts(value)
        pairs, fits = list(zip(parts, values, strict=False)), len(parts) == len(values)
    if not fits:
        raise SpecError(f"{what} a {type(value).__name__} where {template!r} was expected.")
    return {at: item for pair in pairs for at, item in match(*pair, what, exactly).items()}


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, (list, tuple)):
        return value
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return [] if isinstance(value, Mapping) else [leaf for leaf in _leaves(value) if leaf is not value]
