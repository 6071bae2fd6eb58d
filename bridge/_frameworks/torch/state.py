"""Lets a function run a second time with the same random numbers, and with no second effect."""

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
)

from bridge._frameworks.autodiff.probes import probe
from bridge._frameworks.torch.internals import untraced

_GPU_STATE_BYTES = 16
_ABSENT = object()


def _gpu_count() -> int:
    return torch.cuda.device_count() if torch.version.cuda else 0


def random_state_bytes() -> int:
    """It runs no operator, so it works under a trace."""
    return _GPU_STATE_BYTES * _gpu_count() + len(torch.get_rng_state())


def random_state() -> Any:
    """The bytes of each GPU's generator, and then of the CPU's."""
    if not _gpu_count():
        return torch.get_rng_state()
    unused = [torch.zeros(_GPU_STATE_BYTES * _gpu_count(), dtype=torch.uint8, device="cpu")]
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else unused  # type: ignore[no-untyped-call]
    return torch.cat([*on_gpus, torch.get_rng_state()])


def set_random_state(state: Any) -> None:
    count = _gpu_count()
    *on_gpus, on_cpu = state.cpu().tensor_split([_GPU_STATE_BYTES * (index + 1) for index in range(count)])
    torch.set_rng_state(on_cpu.clone())
    if count and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.set_rng_state_all([each.clone() for each in on_gpus])


def uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Compiled code hides its writes, and draws other random numbers. Older releases cannot be told."""
    if "torch._dynamo" in sys.modules:
        with contextlib.suppress(AttributeError, RuntimeError):
            return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return]
    return contextlib.nullcontext()


@functools.cache
def _effects_of(operator: Any) -> tuple[list[tuple[int, str]], bool]:
    """The arguments to which it writes, and whether its results are new. Batch norm declares no writes."""
    schema = operator._schema
    written = [
        (position, each.name)
        for position, each in enumerate(schema.arguments)
        if each.name in ("running_mean", "running_var") or (each.alias_info and each.alias_info.is_write)
    ]
    return written, not any(each.alias_info for each in schema.returns)


def _memory_of(tensor: Any) -> int:
    is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    return tensor.untyped_storage().data_ptr() if is_plain else id(tensor)


@probe
def _watcher_type() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watcher(TorchDispatchMode):
        """Shows `written` each tensor that is about to change, unless it was made meanwhile."""

        def __init__(self, written: Callable[[Any], None], read: Callable[[Any], None] | None = None) -> None:
            super().__init__()  # type: ignore[no-untyped-call]
            self.written, self.read = written, read
            self.made: set[int] = set()

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            written, makes = _effects_of(func)
            for position, name in written:
                value = args[position] if position < len(args) else kwargs.get(name)
                for tensor in value if isinstance(value, (list, tuple)) else [value]:
                    if tensor is not None and _memory_of(tensor) not in self.made:
                        self.written(tensor)
            if self.read is not None:
                for value in filter(torch.is_tensor, args):
                    self.read(value)
            result = func(*args, **(kwargs or {}))
            if makes and type(result) is torch.Tensor:
                self.made.add(_memory_of(result))
            return result

    sample = torch.zeros(1, device="cpu")
    seen: list[Any] = []
    with Watcher(seen.append):
        sample.add_(sample.clone().add_(1))
    return Watcher if len(seen) == 1 and seen[0] is sample else None


class Journal:
    """Notes what a function changes while it is watched: the values of tensors, and what modules store."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._running: list[tuple[Any, list[Any]]] = []
        self._stored: list[tuple[dict[Any, Any], Any, Any, Any]] = []
        self._backups: list[tuple[Any, Any]] = []
        self._backs_up_buffers = False

    @contextlib.contextmanager
    def watching(self, values: bool = True) -> Iterator[None]:
        watcher = values and _watcher_type()
        self._backs_up_buffers = values and not watcher
        with (
            register_module_forward_pre_hook(untraced(self._enter)),
            register_module_forward_hook(untraced(self._leave), always_call=True),
            register_module_buffer_registration_hook(self._replacing_buffer),
            uncompiled(),
            watcher(self.back_up) if watcher else contextlib.nullcontext(),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".*global hooks on modules")
            yield

    def back_up(self, tensor: Any) -> None:
        self._backups.append((tensor, tensor.detach().clone()))

    def _enter(self, module: Any, _args: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        if isinstance(module, LazyModuleMixin) and module.has_uninitialized_params():  # type: ignore[misc]
            raise ValueError(
                f"Its {type(module).__name__} has no weights yet. Call it once outside the trace."
            )
        for buffer in module.buffers(recurse=False) if self._backs_up_buffers else ():
            self.back_up(buffer)
        # Its buffers, parameters and caches are in dicts of their own.
        tables = [vars(module), *(value for value in vars(module).values() if isinstance(value, dict))]
        self._running.append((module, [(table, dict(table)) for table in tables]))

    def _leave(self, module: Any, _args: Any, _result: Any) -> None:
        if threading.get_ident() == self._thread and self._running and self._running[-1][0] is module:
            self._stored += [
                (table, name, before.get(name, _ABSENT), value)
                for table, before in self._running.pop()[1]
                for name, value in table.items()
                if before.get(name, _ABSENT) is not value
            ]

    def _replacing_buffer(self, module: Any, name: str, new: Any) -> None:
        """A method other than `forward` may do so, and the other hooks would not see it."""
        if threading.get_ident() == self._thread and name in (buffers := vars(module).get("_buffers", {})):
            self._stored.append((buffers, name, buffers[name], new))

    def undo(self) -> None:
        for tensor, backup in reversed(self._backups):
            if not torch.equal(tensor, backup):
                tensor.data.copy_(backup)
        for table, name, old, new in reversed(self._stored):
            if table.get(name, _ABSENT) is new:  # Or else functional_call has put its own back.
                table[name] = old
                if old is _ABSENT:
                    del table[name]


@contextlib.contextmanager
def gradients_kept(leaves: list[Any]) -> Iterator[None]:
    """Keeps `backward` from changing the `grad` of those leaves, or of any that it meets."""
    before: dict[int, tuple[Any, Any]] = {}

    def set_aside(tensor: Any) -> None:
        if tensor.requires_grad and tensor.is_leaf and id(tensor) not in before:
            before[id(tensor)], tensor.grad = (tensor, tensor.grad), None

    if (watcher := _watcher_type()) is None:
        raise NotImplementedError("The function has a reentrant checkpoint. Give that use_reentrant=False.")
    try:
        for leaf in leaves:
            set_aside(leaf)
        with watcher(id, set_aside):
            yield
    finally:
        for tensor, gradient in before.values():
            tensor.grad = gradient
