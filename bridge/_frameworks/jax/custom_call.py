"""Puts a call to a Handler into a program that JAX is lowering."""

import functools
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import jax
import numpy
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from bridge._frameworks.autodiff.probes import probe
from bridge._frameworks.jax.devices import CPU, jax_device
from bridge._frameworks.jax.handler import Handler, entry_capsule, xla_names_devices
from bridge.core.copies import copy_into
from bridge.core.dtype import dtype
from bridge.core.tensor import Tensor

_TARGET = "bridge_function"
_ffi = jax.ffi if hasattr(jax, "ffi") else import_module("jax.extend.ffi")


@functools.cache
def _register(platform: str) -> None:
    _ffi.register_ffi_target(_TARGET, entry_capsule(), platform="CUDA" if platform == "cuda" else platform)


def _hold(module: Any, handler: Any) -> None:
    """A program holds its host callbacks. On the CPU it then starts on its caller's thread."""
    describe = getattr(jax_device(CPU).client, "get_emit_python_callback_descriptor", None)
    module.add_host_callback(handler if describe is None else describe(handler, [], [])[1])


def emit(context: Any, operands: Sequence[Any], handler: Handler) -> Any:
    _register(*context.module_context.platforms)
    _hold(context.module_context, handler)
    # The mark of a side effect keeps XLA from merging two calls, or lifting one out of a loop.
    lowering = _ffi.ffi_lowering(_TARGET, has_side_effect=True)
    return lowering(context, *operands, key=numpy.int64(handler.key))


class _Copier(Handler):
    def __call__(self, operands: list[Tensor], outputs: list[Tensor], stream: None) -> None:
        copy_into(*outputs, *operands)


@probe
def _works() -> bool:
    types = [dtype("float32")]
    sample = Primitive("bridge_sample")
    sample.def_abstract_eval(lambda x: x)
    mlir.register_lowering(sample, lambda context, x: emit(context, [x], _Copier(types, types, False)))
    with jax.default_device(jax_device(CPU)):
        return bool(jax.jit(sample.bind)(numpy.array([1, 2], "float32")).tolist() == [1, 2])


def lends_buffers(platform: str = "cpu") -> bool:
    """Whether `emit` can be used for that platform."""
    return bool(_works()) and (platform == "cpu" or (platform == "cuda" and xla_names_devices()))


@probe
def spare_device() -> Any:
    """The CPU, through a client with threads and queues of its own."""
    from jax._src.lib import xla_client

    device = xla_client.make_cpu_client(asynchronous=False).local_devices()[0]
    with jax.default_device(device):
        result = jax.jit(jax.lax.neg)(numpy.float32(1))
    return device if result.devices() == {device} and result.item() == -1 else None


def is_on_spare_device() -> bool:
    device = jax.default_device.value
    return getattr(device, "platform", None) == "cpu" and device.client is not jax_device(CPU).client


def _lower_mark(context: Any, operand: Any) -> list[Any]:
    if tuple(context.module_context.platforms) == ("cpu",):
        _hold(context.module_context, id)
    return [operand]


_mark = Primitive("bridge_on_this_thread")
_mark.def_abstract_eval(lambda operand: operand)
mlir.register_lowering(_mark, _lower_mark)
ad.deflinear2(_mark, lambda cotangent, _operand: [cotangent])
batching.defvectorized(_mark)


def on_this_thread(results: Any) -> Any:
    """Makes the program that returns `results` run on its caller's thread, which is about to wait for it.

    Waking XLA's thread costs more than a small program does. JAX cannot store such a program on disk, so
    nothing changes where it has been asked to.
    """
    if not _works() or jax.config.jax_compilation_cache_dir:
        return results
    return jax.tree.map(_mark.bind, results)
