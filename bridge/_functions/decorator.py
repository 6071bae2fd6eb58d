"""`function`: works out who is calling, and hands that framework the call."""

import functools
import inspect
import sys
import uuid
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

from bridge._convert.convert import as_tensor, to
from bridge._frameworks import autodiff, canonical_name, target_for
from bridge._frameworks.autodiff import compiler_reading_us
from bridge._functions.call import Call, Out, Vjp, checked_specs
from bridge._functions.templates import NO_TARGET, fill, is_tensor, owner_of, take_apart


class _Dispatcher:
    def __init__(self, written: Callable[..., Any], framework: str, out: Out | None, vjp: Vjp | None) -> None:
        self.written, self.framework, self.out, self.vjp = written, framework, out, vjp
        self.name: str = getattr(written, "__name__", type(written).__name__)
        self.callee = autodiff.callee_for(framework)

    def caller_among(self, owners: list[Any]) -> str:
        foreign = [owner for owner in dict.fromkeys(owners) if owner != self.framework]
        differentiating = [owner for owner in foreign if autodiff.caller_for(owner)]
        if len(differentiating) > 1:
            raise TypeError(
                f"{self.name} was given tensors of both {' and '.join(differentiating)}, and gradients can "
                "flow back to only one. Convert the others with bridge.to."
            )
        if differentiating:
            return str(differentiating[0])
        is_native = not foreign or (self.framework in owners and autodiff.caller_for(self.framework))
        return self.framework if is_native else foreign[0]

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        template, tensors = None, list(args)
        owners = [owner_of(type(arg)) for arg in args]
        if kwargs or None in owners:
            template, tensors = take_apart((args, kwargs), is_tensor)
            owners = [owner_of(type(tensor)) for tensor in tensors]
        caller = self.caller_among(owners)
        constants = {slot: tensors[slot] for slot, owner in enumerate(owners) if owner != caller}
        if constants:
            template = template or take_apart((args, kwargs), is_tensor)[0]
            tensors = [tensor for slot, tensor in enumerate(tensors) if slot not in constants]
        if caller == self.framework:
            if constants:
                received = {slot: self.callee.receive_copy(tensor) for slot, tensor in constants.items()}
                own = iter(tensors)
                items = [received[slot] if slot in received else next(own) for slot in range(len(owners))]
                args, kwargs = fill(template, items)
            return self.written(*args, **kwargs)
        call = Call(self, template, constants)
        if (differentiably := autodiff.caller_for(caller)) is not None:
            self.callee.prepare(call, tensors)
            results = differentiably(call, tensors)
        else:
            found = map(as_tensor, call.run(list(map(as_tensor, tensors)), self.callee.receive))
            results = [x.copy() if caller == NO_TARGET else to(x, caller, copy=True) for x in found]
        return fill(call.result_template, results)


def _wrapper(written: Callable[..., Any], name: str, out: Out | None, vjp: Vjp | None) -> Callable[..., Any]:
    dispatch, key = _Dispatcher(written, name, out, vjp), uuid.uuid4().hex

    def call(*args: Any, **kwargs: Any) -> Any:
        compiler = compiler_reading_us()
        if compiler is None:
            return dispatch(args, kwargs)
        return written(*args, **kwargs) if name == compiler.FRAMEWORK else compiler.call(key, args, kwargs)

    autodiff.functions[key] = dispatch
    return autodiff.prepare_for_compilers(functools.update_wrapper(call, written, updated=()))


def _named_like(function: Any) -> Any:
    """What pickle would find under that function's name."""
    path = getattr(function, "__qualname__", "").split(".")
    return functools.reduce(
        lambda at, name: getattr(at, name, None), path, sys.modules.get(function.__module__)
    )


class Bridged:
    """The wrapper of something that keeps its name, or has none. A plain function could not be pickled."""

    __module__ = "bridge._functions"

    def __init__(self, *parts: Any) -> None:
        self._parts, self._call = parts, _wrapper(*parts)
        functools.update_wrapper(self, self._call)
        del self.__wrapped__  # type: ignore[attr-defined]
        self.__signature__ = inspect.signature(self._call)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: object, _owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return vars(self)["__qualname__"] if _named_like(self) is self else (Bridged, self._parts)


def function(
    framework: str | ModuleType, /, *, out: Out | None = None, vjp: Vjp | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that lets other frameworks call, and differentiate, a function written in `framework`.

    Parameters
    ----------
    framework
        The name or module of the framework whose tensors the function takes and returns.
    out
        The results' TensorSpecs, in containers like the results', or a function that returns them when it
        is given the arguments with a TensorSpec for each tensor. It is used only under a trace, such as
        `jax.jit`, and is needed only where the shapes cannot be inferred.
    vjp
        `vjp(args, result_gradients)` returns a tuple with the gradient of each argument, or None for one
        that has none. `args` has a value for each of the function's parameters, in order. It is for a
        framework that has no gradients of its own, such as NumPy.

    Returns
    -------
    The decorator. Called with another framework's tensors, the decorated function returns that
    framework's. Called with `framework`'s own, it is the function as it was written.

    Raises
    ------
    ValueError
        If `framework` is not a target.
    TypeError
        If `out` or `vjp` has the wrong type, or a call mixes two other frameworks that have gradients.
    SpecError
        If the results' shapes cannot be inferred under a trace, or differ from what was declared.
    NotImplementedError
        If a derivative is asked for that the function cannot give.
    """
    if callable(framework):
        raise TypeError('bridge.function needs the name of a framework, as in @bridge.function("jax").')
    name = canonical_name(framework)
    target_for(framework)
    if vjp is not None and not callable(vjp):
        raise TypeError(f"vjp must be a function, not {vjp!r}.")
    if out is not None and not callable(out):
        checked_specs(out)

    def decorate(written: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(written):
            raise TypeError(f"bridge.function decorates a function or a module, not {written!r}.")
        inner = inspect.unwrap(written)
        takes_its_name = inspect.isfunction(inner) and inspect.unwrap(_named_like(inner)) is not inner
        return _wrapper(written, name, out, vjp) if takes_its_name else Bridged(written, name, out, vjp)

    return decorate
