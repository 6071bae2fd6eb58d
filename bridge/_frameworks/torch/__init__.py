"""PyTorch, as a source and a target."""

import functools
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from bridge import _frameworks
from bridge._convert.target import ExchangeReceiver, Target
from bridge._frameworks.torch.internals import (
    native_predicates,
    overrides_off,
    stop_compiling,
    storage_holder,
    untraced,
    zero_tensor_test,
)
from bridge._frameworks.torch.reader import TorchSource
from bridge._frameworks.torch.streams import current_stream
from bridge._ingest.dispatch import FunctionSource
from bridge._ingest.dlpack import read_dlpack, take_capsule
from bridge.core.allocate import zeros
from bridge.core.dtype import DType, dtype
from bridge.core.dtype_table import FLOAT8, STANDARD
from bridge.core.errors import DeviceError, DTypeError, LayoutError
from bridge.core.export import legacy_capsule
from bridge.core.tensor import Tensor, also_holding, pending_copy

_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_TYPES = {
    dtype(name): getattr(torch, name)
    for name in (*STANDARD, *FLOAT8, "bfloat16", "complex32", "float4_e2m1fn_x2")
    if hasattr(torch, name)
}
# Releases that have these types need not know their DLPack codes.
_TRAVEL_AS_BYTES = {
    element: own for element, own in _TYPES.items() if element.name.startswith(("float8", "float4"))
}


def _element(tensor: torch.Tensor) -> DType:
    if tensor.is_quantized:
        raise DTypeError(f"A quantized tensor ({tensor.dtype}) would lose its scale. Use dequantize().")
    try:
        return dtype(tensor.dtype)
    except DTypeError:
        raise DTypeError(f"{tensor.dtype} has no DLPack form. Use view(torch.uint8).") from None


def _check_dense(tensor: torch.Tensor) -> None:
    kind = type(tensor)
    if tensor.is_nested:
        raise LayoutError("A nested tensor has no DLPack form. Use bridge.to, or to_padded_tensor().")
    if kind.__torch_dispatch__ is not _PLAIN_DISPATCH and not _has_memory(tensor):
        what = "A masked tensor" if kind.__name__ == "MaskedTensor" else f"A {kind.__name__}"
        raise LayoutError(f"{what} has no memory of its own to share. Take out its plain tensor first.")
    if tensor.layout != torch.strided:
        raise LayoutError(
            f"A tensor of layout {tensor.layout} has no DLPack form. Use bridge.to, or to_dense()."
        )
    if tensor.is_meta:
        raise DeviceError("A meta tensor has no data.")


def _has_memory(tensor: torch.Tensor) -> bool:
    try:
        with overrides_off()():
            if tensor.numel() == 0:
                return True
            storage = tensor.untyped_storage()
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            last = int(tensor.storage_offset()) + sum((extent - 1) * stride for extent, stride in steps)
            return storage.data_ptr() != 0 and (last + 1) * tensor.element_size() <= storage.nbytes()
    except RuntimeError:
        return False


@untraced
def _resolved(tensor: torch.Tensor) -> Tensor:
    return _read_checked(torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor))


def _kept_in_place(exported: Tensor, tensor: torch.Tensor) -> Tensor:
    """An export holds the storage, but not the bytes that it has now."""
    if (holder := storage_holder()) is not None:
        return also_holding(exported, holder(exported, tensor))
    if tensor.is_cpu:  # The one public way to forbid resizing.
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()
    return exported


def _read_cuda(tensor: torch.Tensor) -> Tensor:
    from bridge._cuda.handover import from_pool_of

    # Unordered, since going through the default stream would break a graph capture.
    with torch.cuda.device(tensor.device):
        result = _kept_in_place(take_capsule(tensor.__dlpack__(stream=-1)), tensor)
    from_pool_of(result, *current_stream(tensor.device.index))
    return result


def _wait_if_pinned(tensor: Tensor) -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        from bridge._cuda.handover import wait_if_pinned

        wait_if_pinned(tensor, current_stream)


@untraced
def _read_checked(tensor: torch.Tensor) -> Tensor:
    """The public route, which any tensor may take."""
    _check_dense(tensor)
    element = _element(tensor)
    if isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin):  # type: ignore[attr-defined]
        raise LayoutError("An uninitialized parameter has no data yet. Run its module once first.")
    with overrides_off()():
        # Its own TensorImpl, which no later set_() on the original can reach.
        plain = tensor.detach()
        zero = zero_tensor_test()(plain) and plain.numel() > 0
        if zero or plain.is_conj() or plain.is_neg():
            kind = "zero tensor" if zero else "conjugate view" if plain.is_conj() else "negative view"
            reason = f"it is a lazy {kind}, whose values are not those in memory"
            return pending_copy(
                element, plain.shape, reason, functools.partial(_resolved, plain), plain.device
            )
        if not _has_memory(plain):
            raise LayoutError("The tensor has no memory: it is being traced or transformed, or was freed.")
        if element in _TRAVEL_AS_BYTES:
            plain = plain.view(torch.uint8)
        if plain.is_cuda and torch.version.cuda:
            return _read_cuda(plain).bitcast(element)
        result = _kept_in_place(read_dlpack(plain), plain) if plain.numel() else read_dlpack(plain)
        if plain.is_cpu and torch.version.cuda:
            _wait_if_pinned(result)
        return result.bitcast(element)


@functools.cache
def _fast_source() -> TorchSource | None:
    if (holder := storage_holder()) is None:
        return None
    return TorchSource(torch, holder, _read_checked, _wait_if_pinned, *native_predicates())


@untraced
def reader_for(cls: type) -> object:
    if not issubclass(cls, torch.Tensor):
        return None
    source = (cls in (torch.Tensor, torch.nn.Parameter) and _fast_source()) or FunctionSource(_read_checked)
    source.on_sharing = stop_compiling
    return source


@untraced
def _from_capsule(tensor: Tensor) -> Any:
    if (own_type := _TRAVEL_AS_BYTES.get(tensor.dtype)) is None:
        return from_dlpack(legacy_capsule(tensor))
    return from_dlpack(legacy_capsule(tensor.bitcast("uint8"))).view(own_type)


@functools.cache
def _exchange_receiver() -> ExchangeReceiver | None:
    """None unless this release has DLPack's C exchange API, and imports each of its types through that."""
    if not _frameworks.use_private_calls:
        return None
    try:
        receiver = ExchangeReceiver(torch.Tensor)
        works = all(receiver(zeros(1, element)).dtype == own_type for element, own_type in _TYPES.items())
    except Exception:
        return None
    return receiver if works else None


@untraced
def target() -> Target:
    source = _fast_source()
    return Target(
        "torch",
        _exchange_receiver() or _from_capsule,
        version=str(torch.__version__),
        dtypes=_TYPES,
        devices=("cpu", "cuda") if torch.version.cuda else ("cpu",),
        layout="forward",
        writes=True,
        native=(torch.Tensor,),
        stream=source.stream if source else current_stream,
        allocate=_frameworks.adapter("torch.allocators").allocate if torch.version.cuda else None,
        on_sharing=stop_compiling,
    )


def routes() -> dict[str, str]:
    """Which of its routes this installation takes, for `doctor`."""
    dlpack = "DLPack's C exchange API" if _exchange_receiver() else "DLPack"
    checks = ", native is_neg (private)" if all(native_predicates()) else " (public)"
    return {"read": dlpack + checks, "receive": f"{dlpack} (public)"}
