"""The frameworks on this machine."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from bridge._frameworks import BUILT_IN


def import_frameworks() -> tuple[dict[str, ModuleType], dict[str, str]]:
    """By target name: the frameworks that import, and why the others do not."""
    found, missing = {}, {}
    for name, framework in BUILT_IN.items():
        if name == "scipy":  # Its dense tensors are NumPy's.
            continue
        module = framework.module
        try:
            if find_spec(module.partition(".")[0]) is None:
                missing[name] = "not installed"
            else:
                found[name] = import_module(module)
        except Exception as error:
            missing[name] = f"fails to import: {error!r}"
    return found, missing
