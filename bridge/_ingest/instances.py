"""Ingest through protocols that an instance, and not only its type, may offer."""

import gc
from collections.abc import Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy

from bridge._ingest.dlpack import read_dlpack
from bridge.core.errors import BridgeError, LayoutError, passing_through, refused_by
from bridge.core.tensor import Tensor

_ARROW_METHODS = (
    "__arrow_c_array__",
    "__arrow_c_stream__",
    "__arrow_c_device_array__",
    "__arrow_c_device_stream__",
)
_PROTOCOLS = frozenset(
    ("__dlpack__", "__cuda_array_interface__", "__array_interface__", "__array__", *_ARROW_METHODS)
)
_NOT_SEARCHED = (type, ModuleType, FunctionType, numpy.generic, str, int, float)
_MOST_STEPS_AWAY = 6
_MOST_OBJECTS_A_STEP = 256


class _SparseError(LayoutError, TypeError):
    """A TypeError as well, like the error for any other object that is not a tensor."""


def has_protocol(cls: type) -> bool:
    return any(getattr(cls, name, None) is not None for name in _PROTOCOLS)


def has_own_protocol(obj: object) -> bool:
    """Whether the instance itself holds one, as opposed to passing the question on to something else."""
    return not _PROTOCOLS.isdisjoint(getattr(obj, "__dict__", None) or ())


def is_sparse(cls: type) -> bool:
    return hasattr(cls, "todense") and (hasattr(cls, "nnz") or hasattr(cls, "nse"))


def refuse_sparse(array: object) -> NoReturn:
    name = type(array).__name__
    remedy = "Use bridge.to, on a format that it takes, or todense()"
    raise passing_through(_SparseError(f"A {name} is sparse, and has no DLPack form. {remedy}."))


def held_by(obj: object) -> Iterator[object]:
    """What it refers to, nearest first, leaving out code. The search is bounded, and runs nothing."""
    level = [obj]
    for _ in range(_MOST_STEPS_AWAY):
        found = {id(held): held for held in gc.get_referents(*level)[:_MOST_OBJECTS_A_STEP]}
        level = [held for held in found.values() if not issubclass(type(held), _NOT_SEARCHED)]
        yield from level


def refuse_if_holding_tensors(obj: object) -> None:
    """For an object in a container that is neither a tensor nor a container, or is an array of objects."""
    # The collector cannot look inside an array.
    holder = obj.flat[:_MOST_OBJECTS_A_STEP].tolist() if type(obj) is numpy.ndarray else obj
    if not issubclass(type(obj), _NOT_SEARCHED) and any(has_protocol(type(held)) for held in held_by(holder)):
        raise passing_through(
            LayoutError(
                f"A {type(obj).__name__} holds tensors, but is no container that bridge can build again. "
                "Take its tensors out, or register it as a pytree node."
            )
        )


def _offers(obj: object, method: str) -> bool:
    return callable(getattr(obj, method, None))  # Some objects answer every name, with None.


def _read_dlpack(obj: Any) -> Tensor | None:
    if not _offers(obj, "__dlpack__"):
        return None
    # A proxy hands out its tensor's method, but only that tensor's adapter knows how to hold it safely.
    owner = getattr(obj.__dlpack__, "__self__", obj)
    if owner is obj or not hasattr(type(owner), "__dlpack__"):
        return read_dlpack(obj)
    from bridge._ingest.dispatch import ingest

    return ingest(owner)


def _read_cuda_array_interface(obj: object) -> Tensor | None:
    if (interface := getattr(obj, "__cuda_array_interface__", None)) is None:
        return None
    from bridge._ingest.cuda_array_interface import read_cuda_array_interface

    return read_cuda_array_interface(obj, interface)


def _read_array_interface(obj: object) -> Tensor | None:
    from bridge._ingest.array_interface import read_array_interface

    return read_array_interface(obj)


def _read_arrow(obj: object) -> Tensor | None:
    if not any(map(partial(_offers, obj), _ARROW_METHODS)):
        return None
    from bridge._ingest.arrow import read_arrow

    return read_arrow(obj)


def _read_array_method(obj: object) -> Tensor | None:
    if not _offers(obj, "__array__"):
        return None
    from bridge._ingest.array_method import read_array_method

    return read_array_method(obj)


# Best first. Most programs need none of their modules, so each is imported when its turn comes.
_READERS = (_read_dlpack, _read_cuda_array_interface, _read_array_interface, _read_arrow, _read_array_method)


def _another_may_serve(obj: object, refusal: Exception) -> bool:
    """Not where our own checks refused: `__array__` would turn the nulls that they found into NaNs."""
    if not isinstance(refusal, BridgeError):
        return False
    # An array of numbers may offer Arrow a table of itself and its labels.
    descr = getattr(obj, "dtype", None) if refusal._passes_through else None
    return refusal._from_producer or (isinstance(descr, numpy.dtype) and descr.kind in "biufc")


def read_any(obj: Any, refusal: Exception | None = None) -> Tensor | None:
    """None if `obj` is not a tensor. `refusal` is the answer of the protocol that its type prefers."""
    if isinstance(obj, type):
        return None
    latest = refusal
    for read in _READERS if refusal is None else _READERS[1:]:
        if latest is not None and not _another_may_serve(obj, latest):
            break
        try:
            if (tensor := read(obj)) is not None:
                return tensor
        except Exception as error:
            latest = refused_by(obj, error)
            refusal = refusal or latest
    if refusal is None:
        return None
    try:
        raise refusal
    finally:
        refusal = latest = None  # Or this frame and the exception would hold each other, and `obj` too.
