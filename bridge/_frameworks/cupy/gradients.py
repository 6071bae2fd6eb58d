"""Runs a function that is written in CuPy."""

from collections.abc import Sequence
from typing import Any

import cupy

from bridge._convert.convert import to
from bridge._frameworks.autodiff import callee


class Callee(callee.Callee):
    writes_on_cuda = copies_arguments = True

    def receive(self, tensor: Any) -> Any:
        return to(tensor, "cupy", share_readonly=True)

    def argument(self, tensor: Any, widen: bool = False) -> Any:
        return tensor.copy()  # CuPy cannot mark an array read-only.

    def copy(self, tensor: Any) -> Any:
        return self.receive(tensor).copy()

    def unstack(self, tensor: Any) -> Sequence[Any]:
        return list(tensor)

    def stack(self, tensors: Sequence[Any]) -> Any:
        return cupy.stack(tensors)
