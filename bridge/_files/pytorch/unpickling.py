"""Turns a pickle into plain values and stand-ins, and reads those without trusting their types."""

import io
import mmap
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bridge._files.pytorch.opcodes import disarmed
from bridge._files.pytorch.stand_ins import StandIn
from bridge._files.reporting import quoted
from bridge.core.errors import FormatError

DICT = ("builtins", "dict")
_MOST_AXES = 64
# What the Unpickler raises for damage, as does code that takes apart values of the wrong type or length.
MALFORMED = (pickle.UnpicklingError, ValueError, TypeError, AttributeError, LookupError, OverflowError)


class Unreadable(Exception):
    """One tensor is of a kind that bridge does not read. The message says why, as a phrase."""


class _Unpickler(pickle.Unpickler):
    look_up: Callable[[Any], object]

    def find_class(self, module: str, name: str, /) -> StandIn:
        return StandIn((module, name))

    def persistent_load(self, identifier: Any, /) -> object:
        return StandIn(DICT, ()) if identifier is None else self.look_up(identifier)


@contextmanager
def expecting(what: str) -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except MALFORMED as error:
        raise FormatError(f"{what} is corrupt: {quoted(str(error) or type(error).__name__)}") from None


def _nothing_persistent(_identifier: object) -> object:
    raise ValueError("a storage is out of place")


def unpickled(
    data: bytes | mmap.mmap, start: int = 0, look_up: Callable[[Any], object] = _nothing_persistent
) -> tuple[Any, int]:
    """The object, and where its pickle ends. `look_up` gives the object for a persistent identifier."""
    harmless, end = disarmed(data, start)
    # Python 2's strings stay bytes, since they may be text or an array's values.
    unpickler = _Unpickler(io.BufferedReader(io.BytesIO(harmless)), encoding="bytes")
    unpickler.look_up = look_up
    with expecting("The pickle"):
        return unpickler.load(), end


def text(value: object) -> str:
    if type(value) is bytes:
        return value.decode(errors="backslashreplace")
    if type(value) is not str:
        raise TypeError("a string is something else")
    return value


def word(value: Any) -> str:
    """A string that ought to be short, such as a key or a type's code."""
    if len(value) > 200:
        raise ValueError("a key is too long")
    return text(value)


def count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 1 << 63:
        raise ValueError("a size, stride or offset is not a number from 0 to 2**63 - 1")
    return value


def counts(values: Any) -> tuple[int, ...]:
    """A shape, or strides."""
    if type(values) is StandIn and values.origin == ("torch", "Size") and values.args:
        (values,) = values.args
    if len(values) > _MOST_AXES:
        raise ValueError(f"it has {len(values)} axes, and the limit is {_MOST_AXES}")
    return tuple(map(count, values))


def pairs_in(mapping: StandIn) -> list[Any]:
    """Its keys and values. Python 2 gave those of an OrderedDict to the constructor."""
    if mapping.args and mapping.origin == ("collections", "OrderedDict"):
        return [*mapping.args[0], *(mapping.pairs or ())]
    return mapping.pairs or []
