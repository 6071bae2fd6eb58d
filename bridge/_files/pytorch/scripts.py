"""Finds which attributes of a TorchScript module are in its state_dict, which only its code tells."""

import re
from collections.abc import Callable, Container

_DECLARATION = re.compile(
    r"^class (\w+)\(Module\):\n  __parameters__ = \[(.*)\]\n(?:  __buffers__ = \[(.*)\])?", re.MULTILINE
)


class _Every:
    """Older archives do not declare their buffers, so any attribute may be one."""

    def __contains__(self, name: object) -> bool:
        return True


class ScriptClasses:
    """`member` gives the archive's member of a name, or None."""

    def __init__(self, member: Callable[[str], bytes | None]) -> None:
        self._member = member
        self._modules: dict[str, dict[str, Container[str]]] = {}

    def state_of(self, origin: tuple[str, str]) -> Container[str] | None:
        """The names of the class's parameters and buffers, or None if it is not a module."""
        module, name = origin
        if not module.startswith("__torch__"):
            return None
        if module not in self._modules:
            source = self._member(f"code/{module.replace('.', '/')}.py") or b""
            self._modules[module] = {
                found[1]: _Every() if found[3] is None else set((found[2] + found[3]).split('"')[1::2])
                for found in _DECLARATION.finditer(source.decode(errors="replace"))
            }
        return self._modules[module].get(name)
