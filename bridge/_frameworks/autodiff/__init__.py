"""What the adapters' `gradients` modules share, and how one is found. It imports no framework.

Each has a `Callee`, which runs and differentiates the framework's own functions. If the framework has an
autodiff, it also has `call(operation, operands)`, which makes an Operation appear there.
"""

import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from bridge import _frameworks

if TYPE_CHECKING:
    from bridge._frameworks.autodiff.callee import Callee
    from bridge._frameworks.autodiff.operation import Operation

Caller = Callable[["Operation", Sequence[Any]], Sequence[Any]]

# Each decorated function, taking (args, kwargs), under a key that a compiled graph can hold.
functions: weakref.WeakValueDictionary[str, Callable[..., Any]] = weakref.WeakValueDictionary()


@functools.cache
def _gradients(name: str) -> ModuleType | None:
    is_folder = name in _frameworks.BUILT_IN and hasattr(_frameworks.adapter(name), "__path__")
    if is_folder and find_spec(f"{_frameworks.__name__}.{name}.gradients"):
        return _frameworks.adapter(f"{name}.gradients")
    return None


def callee_for(name: str) -> "Callee":
    from bridge._frameworks.autodiff.callee import Callee  # Not above, where two threads could deadlock.

    callee: Callee = getattr(_gradients(name), "Callee", Callee)(name)
    return callee


@functools.cache
def caller_for(name: str) -> Caller | None:
    """None for a framework that has no autodiff."""
    return getattr(_gradients(name), "call", None)


def compiler_reading_us() -> ModuleType | None:
    """The module to call instead, while a compiler that cannot read ours is reading this very code."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        from bridge._frameworks.torch import dynamo

        return dynamo
    return None


def prepare_for_compilers(wrapper: Any) -> Callable[..., Any]:
    # torch.compile keeps its cache, and counts recompilations, for each code object.
    wrapper.__code__ = wrapper.__code__.replace()
    # AutoGraph has nothing to convert in the wrapper.
    wrapper.autograph_info__ = None
    # tf.function swaps an argument for its __wrapped__, so the signature has to come another way.
    with contextlib.suppress(TypeError, ValueError):
        wrapper.__signature__ = inspect.signature(wrapper)
    del wrapper.__wrapped__
    return wrapper  # type: ignore[no-any-return]
