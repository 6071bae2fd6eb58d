"""JAX, as a source and a target."""

import jax

from bridge import _frameworks
from bridge._convert.target import Target
from bridge._frameworks.jax import reading, receiving
from bridge._frameworks.jax.devices import has_cpu, is_cuda, locate
from bridge._frameworks.jax.host import HostSource
from bridge._frameworks.jax.jaxlib_calls import dlpack_calls
from bridge.core.allocate import zeros


def reader_for(cls: type) -> object:
    if issubclass(cls, jax.core.Tracer):
        return reading.refuse_tracer
    if cls.__name__ == "PRNGKeyArray":
        return reading.refuse_key
    if cls.__name__ == "ArrayImpl":
        return HostSource(reading.read) if jax.default_backend() == "cpu" else reading.read
    return None


def target() -> Target:
    on_cuda = is_cuda(jax.devices()[0])
    devices: tuple[str, ...] = ("cpu", "cuda") if on_cuda else ("cpu",)
    copied = receiving.SUB_BYTE
    copy_reason = "JAX takes types narrower than a byte only by packing them into its own memory"
    if not has_cpu() and on_cuda:
        devices = ("cuda",)
    elif not has_cpu():
        copied, copy_reason = (
            receiving.WHOLE_BYTES + copied,
            "JAX has no CPU back end, so it copies to its own",
        )
    return Target(
        "jax",
        receiving.host_receiver() or receiving.receive_on,
        version=jax.__version__,
        dtypes=receiving.WHOLE_BYTES + receiving.SUB_BYTE,
        devices=devices,
        layout="c",
        tolerates=receiving.imports_permutations,
        warn=receiving.warn_of_permutation,
        alignment=64,
        writes=("cuda",),  # A computation to which the array is donated writes its result there.
        # In older releases an array's class is only a virtual subclass of jax.Array.
        native=(type(receiving.receive_on(zeros(1, "uint8"))), jax.Array, jax.core.Tracer),
        host_only=[
            element for element in receiving.WHOLE_BYTES if on_cuda and not receiving.imports(element)
        ],
        copied=copied,
        copy_reason=copy_reason,
        locate=locate,
        receive_on=receiving.receive_on,
        narrowed=receiving.NARROWED,
        computes_in=receiving.computes_in,
        narrow_reason="jax_enable_x64 is off",
        allocate=_frameworks.adapter("jax.allocators").allocate if on_cuda else None,
    )


def routes() -> dict[str, str]:
    """Which of its routes this installation takes, for `doctor`."""
    dlpack = "DLPack (public)" if dlpack_calls() is None else "jaxlib's DLPack calls (private)"
    put = "device_put (public)" if receiving.host_receiver() is None else "batched_device_put (private)"
    return {"read": f"buffer protocol, then {dlpack}", "receive": f"{put}, then {dlpack}"}
