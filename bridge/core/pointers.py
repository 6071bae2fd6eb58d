"""Addresses held by integers and by ctypes and cffi objects."""

import ctypes
import sys
from typing import Any

import numpy

_CTYPES_POINTERS = (
    ctypes.c_void_p,
    ctypes.c_char_p,
    ctypes.c_wchar_p,
    ctypes._Pointer,
    type(ctypes.byref(ctypes.c_int())),
)


def _cffi_address(value: object, kinds: tuple[str, ...]) -> int | None:
    backend = sys.modules.get("_cffi_backend")
    if (
        backend is None
        or not isinstance(value, backend._CDataBase)
        or backend.typeof(value).kind not in kinds
    ):
        return None
    return int(backend.cast(backend.new_primitive_type("uintptr_t"), value))


def address_in(value: Any) -> int | None:
    """The address that an integer or a pointer holds, or None for anything else."""
    if isinstance(value, int | numpy.integer) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, _CTYPES_POINTERS):
        return ctypes.cast(value, ctypes.c_void_p).value or 0
    return _cffi_address(value, ("pointer", "array"))


def c_call(deallocator: Any, arg: object) -> tuple[int, int]:
    """The addresses of a C deallocator and its argument, or zeros for a Python callable."""
    if isinstance(deallocator, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        function: int | None = ctypes.cast(deallocator, ctypes.c_void_p).value or 0
    else:
        function = _cffi_address(deallocator, ("function",))
    if function is None and callable(deallocator):
        return 0, 0
    if not function:
        raise TypeError(f"deallocator must be a callable or a non-null C function, not {deallocator!r}.")
    argument = 0 if arg is None else address_in(arg)
    if argument is None or not 0 <= argument <= 2 * sys.maxsize + 1:
        raise TypeError(f"arg must be None, an address or a pointer for a C deallocator, not {arg!r}.")
    return function, argument
