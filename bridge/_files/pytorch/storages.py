"""The storages that a pickle refers to, and PyTorch's names for element types."""

from dataclasses import dataclass

from bridge._files.access import Decoded, Span
from bridge._files.pytorch.stand_ins import StandIn
from bridge._files.pytorch.unpickling import Unreadable
from bridge._files.reporting import quoted
from bridge.core.dtype import DType, dtype
from bridge.core.dtype_table import FLOAT8, STANDARD

_DTYPES = {name: dtype(name) for name in (*STANDARD, *FLOAT8, "bfloat16", "complex32", "bcomplex32")}
_DTYPES["float4_e2m1fn_x2"] = dtype((17, 4, 2))
# A quantized storage holds plain integers. Its tensor has the scale.
_ELEMENTS = {
    "Bool": "bool",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "ComplexHalf": "complex32",
    "QInt8": "int8",
    "QInt32": "int32",
    "QUInt8": "uint8",
    "QUInt4x2": "uint8",
    "QUInt2x4": "uint8",
}
_STORAGE_ELEMENTS = {f"{kind}Storage": _DTYPES[element] for kind, element in _ELEMENTS.items()}


def torch_dtype(name: StandIn) -> DType:
    if name.origin[1] not in _DTYPES:
        raise Unreadable(f"its dtype is {quoted(name.origin[1])}")
    return _DTYPES[name.origin[1]]


@dataclass(slots=True, eq=False)
class Record:
    """The bytes that are saved under one key. The older layouts tell where only after the pickle."""

    nbytes: int
    data: Span | Decoded | None = None
    is_reached: bool = False


class Storage:
    """Some or all of a record, as elements of one type."""

    __slots__ = ("element", "kind", "nbytes", "record", "start", "width")

    def __init__(self, kind: str, length: int) -> None:
        self.kind = kind
        self.element = _STORAGE_ELEMENTS.get(kind)  # None for a kind that is newer than this table.
        self.width = self.element.bits // 8 if self.element else 1
        self.start, self.nbytes = 0, length * self.width
        self.record = Record(self.nbytes)

    def view(self, offset: int, length: int) -> "Storage":
        part = Storage(self.kind, length)
        part.record, part.start = self.record, self.start + offset * self.width
        if part.start + part.nbytes > self.start + self.nbytes:
            raise ValueError("a view reaches outside its storage")
        return part
