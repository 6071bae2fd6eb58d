"""Runs a function that is written in NumPy."""

from typing import Any

from bridge._convert.convert import to
from bridge._frameworks.autodiff import callee


class Callee(callee.Callee):
    def receive(self, tensor: Any) -> Any:
        return to(tensor, "numpy")

    def argument(self, tensor: Any, widen: bool = False) -> Any:
        view = tensor.view()
        view.flags.writeable = False
        return view
