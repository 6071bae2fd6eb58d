"""The names under which pickles store public functions, as in `functools.partial(bridge.to, ...)`."""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Modules that are gone, with the names that users' pickles hold in each.
_FORMER_HOMES = {
    "bridge.core.convert": ("explain", "from_dlpack", "to"),
    "bridge.core.ingest": ("view", "zeros_like"),
    "bridge.frameworks": ("register",),
    "bridge.graphs": (),
    "bridge.graphs.loading": ("load_constants", "load_inputs"),
    "bridge.graphs.specs": ("parse_specs",),
    "bridge.graphs.tensor_proto": ("from_tensor_proto",),
    "bridge.graphs.writing": ("const_node", "to_tensor_proto"),
}


def _former_name(home: str, name: str) -> Any:
    if name not in _FORMER_HOMES[home]:
        raise AttributeError(f"module {home!r} has no attribute {name!r}")
    return getattr(sys.modules["bridge"], name)


def publish(value: Any) -> Any:
    """Makes a function's pickles name `bridge` itself, so that its code is free to move."""
    if not isinstance(value, type):
        value.__module__ = "bridge"
    return value


def publish_all(public: dict[str, Any]) -> None:
    for name in public.keys() & public["__all__"]:
        publish(public[name])
    for name in _FORMER_HOMES:
        former = sys.modules[name] = ModuleType(name)
        vars(former).update(__getattr__=partial(_former_name, name), __spec__=ModuleSpec(name, None))
