"""PyTorch's private calls. Each is tried on a sample, and has a substitute for when it does not work."""

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from bridge import _frameworks
from bridge._frameworks.torch.storages import StorageHolder
from bridge._frameworks.torch.untraced import StopCompiling, Untraced

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def _or_else(substitute: T) -> Callable[[Callable[[], T | None]], Callable[[], T]]:
    """For a function that finds a private call and tries it. It fails by raising or returning None."""

    def decorate(find: Callable[[], T | None]) -> Callable[[], T]:
        @functools.cache
        def found() -> T:
            if _frameworks.use_private_calls:
                with contextlib.suppress(Exception):
                    return find() or substitute
            return substitute

        return found

    return decorate


@_or_else(contextlib.nullcontext)
def overrides_off() -> Any:
    """A context manager in which a subclass's `__torch_function__` is not called."""

    class Subclass(torch.Tensor):
        pass

    sample = torch.zeros(1, device="cpu").as_subclass(Subclass)
    with torch._C.DisableTorchFunctionSubclass():
        return torch._C.DisableTorchFunctionSubclass if type(sample.detach()) is torch.Tensor else None


@_or_else(lambda _tensor: False)
def zero_tensor_test() -> Any:
    """Recognises the zeros that have no memory. Without it they are refused, like a freed tensor."""
    test = torch.Tensor._is_zerotensor
    lazy, real = torch._efficientzerotensor(1, device="cpu"), torch.zeros(1, device="cpu")
    return test if test(lazy) and not test(real) else None


@_or_else((0, 0))
def native_predicates() -> Any:
    """The addresses of PyTorch's own is_neg and is_conj, which cost a hundredth of the methods.

    They must give the right answers on what follows the object's header.
    """
    library = ctypes.CDLL(torch._C.__file__)
    is_neg, is_conj = library._ZN2at6native6is_negERKNS_6TensorE, library._ZN2at6native7is_conjERKNS_6TensorE
    plain = torch.zeros(1, dtype=torch.complex64, device="cpu")
    for function in (is_neg, is_conj):
        function.argtypes, function.restype = [ctypes.c_void_p], ctypes.c_bool
    for sample in (plain, plain.conj(), plain.conj().imag):
        handle = id(sample) + object.__basicsize__
        if ctypes.c_void_p.from_address(handle).value != sample._cdata:
            return None
        if (is_neg(handle), is_conj(handle)) != (sample.is_neg(), sample.is_conj()):
            return None
    return ctypes.cast(is_neg, ctypes.c_void_p).value, ctypes.cast(is_conj, ctypes.c_void_p).value


def _knows_deleter(tensor: torch.Tensor) -> bool:
    storage: Any = tensor.untyped_storage()
    cuda: Any = torch.cuda
    return bool(storage.is_shared() or (storage.resizable() and cuda.is_initialized() and tensor.is_pinned()))


@_or_else(None)
def storage_holder() -> Any:
    """Keeps a view valid when its storage moves. Without it, a viewed storage can never be resized again."""
    allocated, borrowed = torch.zeros(3, device="cpu"), torch.frombuffer(bytearray(20), dtype=torch.int32)
    return StorageHolder(allocated, borrowed, all(native_predicates()), _knows_deleter)


@_or_else({})
def pytree_registry() -> Any:
    """By type, how to take a registered container apart. Without it, only the standard ones are walked."""
    registry = torch.utils._pytree.SUPPORTED_NODES
    entry = registry[tuple]
    return registry if entry.unflatten_fn(*entry.flatten_fn((1, 2))) == (1, 2) else None


def untraced(function: Function) -> Function:
    """Like `torch.compiler.disable`, which takes seconds to import."""
    return function if _SET_FRAME_HOOK is None else cast(Function, Untraced(function, _SET_FRAME_HOOK))


# Tried here, since a function that did so could itself be traced.
try:
    _SET_FRAME_HOOK: Any = torch._C._dynamo.eval_frame.set_eval_frame
    if not _frameworks.use_private_calls or Untraced(_SET_FRAME_HOOK, _SET_FRAME_HOOK)(None) is not None:
        _SET_FRAME_HOOK = None
except Exception:
    _SET_FRAME_HOOK = None

stop_compiling = None if _SET_FRAME_HOOK is None else StopCompiling(_SET_FRAME_HOOK)
