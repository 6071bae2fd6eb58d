"""Makes the entry for each of PyTorch's calls that rebuild a dense tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
from numpy.typing import NDArray

from bridge._files.entries import Computed, Stored
from bridge._files.pytorch.arrays import Arrays, is_array
from bridge._files.pytorch.layouts import Saved
from bridge._files.pytorch.stand_ins import StandIn
from bridge._files.pytorch.storages import Storage, torch_dtype
from bridge._files.pytorch.unpickling import Unreadable, count, counts, word
from bridge._files.reporting import quoted
from bridge.core.dtype import DType, dtype, in_numpy
from bridge.core.errors import FormatError

_FLOAT32 = dtype("float32")
_NO_VALUES = "it was on the meta device, so it has no values"


def _values(entry: Stored | Computed) -> NDArray[Any]:
    return numpy.asarray(entry.read())


def _resolved(entry: Stored, conjugate: bool, negative: bool) -> NDArray[Any]:
    values = _values(entry)
    if conjugate:
        numpy.conjugate(values, out=values)
    return numpy.negative(values, out=values) if negative else values


def _dequantized_whole(integers: Stored, scale: float, zero: int) -> NDArray[Any]:
    with numpy.errstate(all="ignore"):
        return numpy.asarray((_values(integers).astype("f4") - numpy.float32(zero)) * numpy.float32(scale))


def _dequantized_by_channel(integers: Stored, scales: Any, zeros: Any, axis: int) -> NDArray[Any]:
    """PyTorch works in the precision of the scales, and then rounds."""
    shape = [-1 if index == axis else 1 for index in range(len(integers.shape))]
    scales, zeros = (
        (each if isinstance(each, numpy.ndarray) else _values(each)).reshape(shape)
        for each in (scales, zeros)
    )
    with numpy.errstate(all="ignore"):
        return numpy.asarray((_values(integers).astype("f4") - zeros.astype("f4")) * scales, "f4")


class Tensors:
    def __init__(self, saved: Saved) -> None:
        self._saved, self._arrays = saved, Arrays(saved.expansion)
        self._builders: dict[str, Callable[..., Stored | Computed]] = {
            "_rebuild_tensor": self._first_version,
            "_rebuild_tensor_v2": self._second_version,
            "_rebuild_tensor_v3": self._third_version,
            "_rebuild_qtensor": self._quantized,
            "_rebuild_device_tensor_from_cpu_tensor": self._from_device,
            "_rebuild_device_tensor_from_numpy": self._from_device,
            "_rebuild_xla_tensor": self._from_device,
        }

    def entry(self, made: StandIn | Storage) -> Stored | Computed | NDArray[Any]:
        if isinstance(made, Storage):
            return self._view(made, 0, (made.nbytes // made.width,), (1,))
        if is_array(made):
            return self._arrays.entry(made)
        name, arguments = made.origin[1], made.args or ()
        if name in self._builders:
            return self._builders[name](*arguments[:9])
        if name == "_rebuild_meta_tensor_no_storage":
            raise Unreadable(_NO_VALUES)
        if name.endswith("Tensor") and not arguments:  # As PyTorch 0.1 wrote them.
            return self._first_version(*made.state)
        raise Unreadable(f"it is made by {quoted(name)}, which bridge does not know")

    def _operand(self, made: Any) -> Stored | Computed:
        """A tensor from which another is computed. It is a plain one, so that these do not nest."""
        is_plain = made.origin[1] in ("_rebuild_tensor_v2", "_rebuild_tensor_v3") or is_array(made)
        entry = self.entry(made) if is_plain else None
        if not isinstance(entry, Stored | Computed):
            raise ValueError("one of its parts is not a plain tensor")
        return entry

    def _view(self, storage: Storage, offset: Any, shape: Any, strides: Any, element: Any = None) -> Stored:
        storage.record.is_reached = True
        if storage.element is None:
            raise Unreadable(f"it is in a {quoted(storage.kind)}, which bridge does not know")
        element = storage.element if element is None else torch_dtype(element)
        if storage.record.data is None:
            raise Unreadable(_NO_VALUES)
        shape, strides = counts(shape), counts(strides)
        if len(shape) != len(strides):
            raise ValueError(f"it has {len(shape)} axes and {len(strides)} strides")
        if 0 in shape:
            return Stored(storage.record.data, element, shape)
        start = storage.start + count(offset) * (element.bits * element.lanes // 8)
        entry = Stored(storage.record.data, element, shape, strides, start, self._saved.big_endian)
        if entry.end > storage.start + storage.nbytes:
            raise FormatError(f"It reaches outside its storage of {storage.nbytes} bytes.")
        return entry

    def _computed(self, element: DType, like: Stored | Computed, compute: Callable[[], Any]) -> Computed:
        if in_numpy(like.dtype) is None or in_numpy(element) is None:
            raise Unreadable(f"NumPy cannot compute it from {like.dtype}")
        entry = Computed(element, like.shape, compute)
        self._saved.expansion.spend(max(entry.nbytes, like.nbytes))
        return entry

    def _with_bits(self, entry: Stored, bits: StandIn | None) -> Stored | Computed:
        if bits is None:
            return entry
        names = {word(name) for name, is_set in (bits.pairs or ())[:9] if is_set}
        if unknown := names - {"conj", "neg"}:
            raise Unreadable(f"it has the mark {quoted(min(unknown))}, which bridge does not know")
        if not names:
            return entry
        if entry.dtype == dtype("bool"):
            raise ValueError("it is a negated or conjugated boolean")
        return self._computed(entry.dtype, entry, partial(_resolved, entry, "conj" in names, "neg" in names))

    def _first_version(
        self, storage: Storage | None, offset: Any, shape: Any, strides: Any
    ) -> Stored | Computed:
        """Before PyTorch had scalars, a tensor with no axes was empty, and needed no storage."""
        if storage is None:
            return Computed(_FLOAT32, (0,), lambda: None)
        if not shape and not storage.nbytes:
            shape, strides = (0,), (1,)
        return self._view(storage, offset, shape, strides)

    def _second_version(self, storage: Storage, *arguments: Any) -> Stored | Computed:
        offset, shape, strides, _requires_grad, _hooks, bits = (*arguments, None)[:6]
        return self._with_bits(self._view(storage, offset, shape, strides), bits)

    def _third_version(self, storage: Storage, *arguments: Any) -> Stored | Computed:
        offset, shape, strides, _requires_grad, _hooks, element, bits = (*arguments, None)[:7]
        return self._with_bits(self._view(storage, offset, shape, strides, element), bits)

    def _from_device(self, data: StandIn, wanted: StandIn, *_: object) -> Stored | Computed:
        """XLA's tensors went through NumPy, and so bfloat16 went as float32."""
        entry, element = self._operand(data), torch_dtype(wanted)
        if entry.dtype == element:
            return entry
        return self._computed(element, entry, lambda: _values(entry).astype(in_numpy(element)))

    def _quantized(
        self, storage: Storage, offset: Any, shape: Any, strides: Any, how: Any, *_: object
    ) -> Computed:
        scheme, scales, zeros, *axis = how[:4]
        if axis:
            scales, zeros = self._per_channel(scales), self._per_channel(zeros)
        if storage.kind in ("QUInt4x2Storage", "QUInt2x4Storage"):
            storage.record.is_reached = True
            raise Unreadable("it is quantized to fewer than 8 bits")
        integers = self._view(storage, offset, shape, strides)
        if scheme.origin[1] == "per_tensor_affine":
            compute = partial(_dequantized_whole, integers, float(scales), int(float(zeros)))
        elif scheme.origin[1].startswith("per_channel_affine"):
            if not scales.shape == zeros.shape == (integers.shape[count(axis[0])],):
                raise ValueError("it does not have one scale for each channel")
            compute = partial(_dequantized_by_channel, integers, scales, zeros, axis[0])
        else:
            raise Unreadable(f"it is quantized by the scheme {quoted(scheme.origin[1])}")
        return self._computed(_FLOAT32, integers, compute)

    def _per_channel(self, values: Any) -> Stored | Computed | NDArray[Any]:
        if type(values) is list:
            self._saved.expansion.spend(100 * len(values))
            return numpy.array([float(value) for value in values if type(value) in (int, float)])
        entry = self._operand(values)
        if entry.dtype.name not in ("float32", "float64", "int32", "int64"):
            raise ValueError(f"its scales or zero points are {entry.dtype}")
        self._saved.expansion.spend(entry.nbytes)
        return entry
