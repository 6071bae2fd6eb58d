"""What torch.compile reads in place of a call. It cannot follow compiled code, so this walks in Python.

A structure is a nest of tuples that describes containers and holds their plain values.
"""

import inspect
import types
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from bridge._convert.containers import map_leaves
from bridge._frameworks import autodiff

FRAMEWORK = "torch"

# Under keys that a graph can hold: each call's function and arguments' structure, and each opaque value.
_kept: dict[str, Any] = {}
# The structure of each call's results. The compiler copies a dict when it first reads it, but not a module.
_results = types.ModuleType("results")


def takes_objects() -> bool:
    """Whether the compiler can give `_keep` an instance. A trial would need a compilation inside this one."""
    try:
        from torch._dynamo.variables.functions import invoke_and_store_as_constant

        return "UserDefinedObjectVariable" in inspect.getsource(invoke_and_store_as_constant)
    except (ImportError, OSError):
        return True  # If it cannot, it says so itself.


def _refuse_tensors_in(value: Any) -> None:
    def refuse(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            raise TypeError(
                f"Under torch.compile, a bridge.function cannot take or return tensors in a "
                f"{type(value).__name__}. Use a dict, list, tuple or dataclass."
            )
        return leaf

    map_leaves(value, refuse)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(value: Any) -> str:
    _refuse_tensors_in(value)
    key = f"kept_{uuid.uuid4().hex}"
    _kept[key] = value
    return key


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _fields_of(cls: type) -> str:
    return " ".join(getattr(cls, "_fields", None) or getattr(cls, "__dataclass_fields__", ()))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _check_can_keep(cls: type) -> str:
    if cls is not types.FunctionType and not takes_objects():
        raise TypeError(
            f"PyTorch {torch.__version__} cannot compile a call to a bridge.function that is given a "
            f"{cls.__name__}. Let the function close over it, or upgrade PyTorch."
        )
    return ""


def _flatten(value: Any, operands: list[Any], are_arguments: bool) -> Any:
    if isinstance(value, (torch.Tensor, numpy.ndarray)):
        operands.append(torch.as_tensor(value))
        return ("operand",)
    if value is None or isinstance(value, (str, bytes, complex, torch.dtype)):
        return "value", value
    if isinstance(value, (int, float)):
        if not are_arguments:
            return "value", value
        operands.append(value)  # It may be a symbol, which has a value only in the graph.
        return ("operand",)
    names = _fields_of(type(value)).split()
    if isinstance(value, (torch.nn.ParameterDict, torch.nn.ParameterList)):
        value = dict(value.items()) if isinstance(value, torch.nn.ParameterDict) else list(value)
    if isinstance(value, Mapping):
        kind, names, parts = "mapping", list(value.keys()), list(value.values())
    elif names:
        kind, parts = "fields", [getattr(value, name) for name in names]
    elif isinstance(value, (list, tuple)):
        kind, parts = "sequence", list(value)
    elif are_arguments:
        _check_can_keep(type(value))
        return "kept", _keep(value)
    else:
        _refuse_tensors_in(value)
        return "value", value
    return kind, type(value), tuple(names), tuple([_flatten(part, operands, are_arguments) for part in parts])


def _unflatten(structure: Any, operands: Iterator[Any]) -> Any:
    if structure[0] == "operand":
        return next(operands)
    if structure[0] == "value":
        return structure[1]
    if structure[0] == "kept":
        return _kept[structure[1]]
    kind, cls, names, parts = structure
    items = [_unflatten(part, operands) for part in parts]
    if kind == "sequence":
        return cls(items)
    named = {name: items[position] for position, name in enumerate(names)}
    return cls(named) if kind == "mapping" else cls(**named)


def _settled(operand: Any) -> Any:
    """A symbol's present value, for which the graph is then specialised."""
    return (
        guard_scalar(operand)
        if isinstance(operand, (torch.SymInt, torch.SymFloat, torch.SymBool))
        else operand
    )


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_site(key: str, *operands: Any) -> tuple[Any, ...]:
    function_key, arguments = _kept[key]
    results: list[Any] = []
    returned = autodiff.functions[function_key](*_unflatten(arguments, map(_settled, operands)))
    vars(_results).setdefault(key, _flatten(returned, results, False))
    return tuple(results)


def call(function_key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operands: list[Any] = []
    key = _keep((function_key, _flatten((args, kwargs), operands, True)))
    results = _call_site(key, *operands)
    return _unflatten(getattr(_results, key), iter(results))
