"""Makes the entry for a NumPy array, whose values are inside the pickle."""

import math
import re
import sys
from typing import Any

import numpy
from numpy.typing import NDArray

from bridge._files.access import Decoded
from bridge._files.budgets import Budget
from bridge._files.entries import Stored, filling
from bridge._files.pytorch.stand_ins import StandIn
from bridge._files.pytorch.unpickling import Unreadable, counts, word
from bridge._files.reporting import quoted
from bridge.core.dtype import dtype
from bridge.core.errors import DTypeError

_BUILDERS = ("_reconstruct", "_frombuffer", "_mareconstruct")
_LONGEST_SCALAR = 4096


def is_array(made: StandIn) -> bool:
    return made.origin[1] in _BUILDERS and made.origin[0].startswith("numpy.")


def objects_in(array: StandIn) -> list[Any] | None:
    """The elements, if they are Python objects."""
    state = array.state
    return state[-1] if type(state) is tuple and state and type(state[-1]) is list else None


def spelled_bytes(value: Any) -> Any:
    """Protocol 2 spells bytes as a call on a string, and a bytearray as a call on that."""
    for builder in ("bytearray", "encode", "bytes"):
        if type(value) is StandIn and value.origin[1] == builder:
            value = value.args[0] if value.args else b""
    return value


def _code_of(element: Any) -> str:
    code = element.args[0]
    return code.origin[1] if type(code) is StandIn else word(code)  # A type of ml_dtypes is a name.


def is_scalar(made: StandIn) -> bool:
    return made.origin[1] == "scalar" and made.origin[0].startswith("numpy.")


def scalar_value(made: StandIn) -> object:
    """One of NumPy's numbers or short strings as Python's. Any other scalar stays a stand-in."""
    element, data = made.args or ()
    code, data = _code_of(element), spelled_bytes(data)
    if not re.fullmatch(r"b1|[iu][1248]|f[248]|[SU]\d+", code) or len(data) > _LONGEST_SCALAR:
        return made
    data, is_big = data.encode("latin-1") if type(data) is str else data, word(element.state[1]) == ">"
    if code[0] == "U":
        return data.decode("utf-32-be" if is_big else "utf-32-le", "backslashreplace")
    return data if code[0] == "S" else numpy.frombuffer(data, "<>"[is_big] + code).item()


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Arrays:
    def __init__(self, expansion: Budget) -> None:
        self._expansion = expansion
        self._storages: dict[int, Decoded] = {}  # By the identity of the bytes, which many arrays may share.

    def entry(self, made: StandIn) -> Stored | NDArray[Any]:
        axes = None
        if made.origin[1] == "_mareconstruct":
            raise Unreadable("it is a masked array")
        if made.origin[1] == "_reconstruct":
            shape, element, is_fortran, data = made.state[-4:]
        else:
            data, element, shape, order, axes = (*(made.args or ())[:5], None)[:5]
            is_fortran = word(order) == "F"
        shape = counts(shape)
        if is_fortran:
            shape, axes = shape[::-1], range(len(shape))[::-1]
        axes = counts(range(len(shape)) if axes is None else axes)
        if sorted(axes) != list(range(len(shape))):
            raise ValueError("the order of its axes is not one")

        code, order = _code_of(element), word(element.state[1])
        if re.fullmatch(r"[SU]\d{1,9}", code):
            return self._strings(data, (">" if order == ">" else "<") + code).reshape(shape).transpose(axes)
        try:
            is_numpys = re.fullmatch(r"[biufc](1|2|4|8|16)", code)
            element = dtype(numpy.dtype(code) if is_numpys else code)
        except (DTypeError, TypeError):
            raise Unreadable(f"its dtype is {quoted(code)}") from None
        storage, strides = filling(self._storage(data), element, shape).storage, _strides(shape)
        layout = [shape[axis] for axis in axes], [strides[axis] for axis in axes]
        return Stored(storage, element, *layout, 0, order == ">")

    def _storage(self, data: Any) -> Decoded:
        data = spelled_bytes(data)
        if id(data) not in self._storages:
            values = memoryview(data.encode("latin-1") if type(data) is str else data)
            self._storages[id(data)] = Decoded(len(values), lambda: values)
        return self._storages[id(data)]

    def _strings(self, data: Any, code: str) -> NDArray[Any]:
        storage = self._storage(data)
        self._expansion.spend(storage.nbytes)
        strings = numpy.frombuffer(storage.decoded(), code).copy()
        if strings.dtype.kind == "U" and strings.view(f"{code[0]}u4").max(initial=0) > sys.maxunicode:
            raise ValueError("its strings are not Unicode")
        return strings
