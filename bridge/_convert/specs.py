"""TensorSpec, and TensorFlow's flag syntax for lists of them."""

import re
from collections.abc import Iterable, Sequence, Set
from operator import index
from typing import Any, SupportsIndex, TypeAlias

from bridge._convert.spec_check import Checker, element_type
from bridge.core.datatype import DataType
from bridge.core.dtype import DType
from bridge.core.errors import DTypeError, SpecError

Element: TypeAlias = DataType | DType
PartialShape: TypeAlias = tuple[int, ...] | None


def _extent(extent: SupportsIndex | None) -> int:
    try:
        number = -1 if extent is None else index(extent)
    except TypeError:
        raise SpecError(f"An extent must be an integer or None, not {extent!r}.") from None
    if not -1 <= number < 2**63:
        raise SpecError(f"An extent is {number}, and must be from 0 to 2**63 - 1, or -1 if it is unknown.")
    return number


def _partial_shape(shape: Any) -> PartialShape:
    if shape is None or getattr(shape, "rank", 0) is None:  # The second is a tf.TensorShape.
        return None
    if isinstance(shape, (str, bytes, Set)) or not isinstance(shape, Iterable):
        raise SpecError(f"shape must be a sequence of extents or None, not {shape!r}.")
    return tuple(map(_extent, shape))


def _elements(dtype: object) -> Element | frozenset[Element] | None:
    if dtype is None:
        return None
    if not isinstance(dtype, (Set, list, tuple)) or [type(part) for part in dtype] == [int] * 3:
        return element_type(dtype)
    if not dtype:
        raise SpecError("The set of allowed dtypes is empty. Give None to allow any.")
    return frozenset(map(element_type, dtype))


def shape_text(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "*"
    return f"[{','.join('?' if extent in (-1, None) else str(extent) for extent in shape)}]"


class TensorSpec(Checker):
    """The shape and dtype that a tensor must have. `check` tests one against it.

    Parameters
    ----------
    shape : sequence of int or None, optional
        The extents, in which None or -1 allows any. With no shape, any rank is allowed.
    dtype : dtype-like or a set of them, optional
        Whatever `bridge.dtype` takes, or "string", "resource" or "variant". With no dtype, any is allowed.
    name : str, optional
        What errors call the tensor.

    Raises
    ------
    SpecError
        If the shape or the name is malformed, or the set of dtypes is empty.
    DTypeError
        If a dtype is unknown.
    """

    __module__ = "bridge"
    __slots__ = ("_dtype", "_name", "_shape")

    def __init__(
        self,
        shape: Iterable[SupportsIndex | None] | None = None,
        dtype: object = None,
        name: str | None = None,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise SpecError(f"name must be a str or None, not {type(name).__name__}.")
        self._shape, self._dtype, self._name = _partial_shape(shape), _elements(dtype), name
        super().__init__(self._shape, self._allowed())

    @property
    def shape(self) -> PartialShape:
        """-1 stands for an unknown extent, and None for an unknown rank."""
        return self._shape

    @property
    def dtype(self) -> Element | frozenset[Element] | None:
        """A DataType, or a DType where TensorFlow has none; a frozenset of those; or None for any."""
        return self._dtype

    @property
    def name(self) -> str | None:
        """What errors call the tensor, or None."""
        return self._name

    def _allowed(self) -> frozenset[Element] | None:
        if self._dtype is None or isinstance(self._dtype, frozenset):
            return self._dtype
        return frozenset([self._dtype])

    def _dtype_names(self) -> list[str]:
        return sorted(element.name for element in self._allowed() or ())

    def _error(self, came: str) -> SpecError:
        subject = "Expected" if self._name is None else f"For {self._name!r}, expected"
        dtypes = " or ".join(self._dtype_names()) or "any dtype"
        shape = "any shape" if self._shape is None else f"shape {shape_text(self._shape)}"
        return SpecError(f"{subject} {dtypes} of {shape}, but got {came}")

    def _mismatch(self, shape: Sequence[object] | None, element: Element) -> SpecError:
        return self._error(f"{element.name} of shape {shape_text(shape)}.")

    def _unreadable(self, x: object, cause: Exception) -> SpecError:
        return self._error(f"a value of type {type(x).__name__}. {cause}")

    def _key(self) -> tuple[object, ...]:
        return self._shape, self._dtype, self._name

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, TensorSpec) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), self._key()

    def __repr__(self) -> str:
        dtype = ", ".join(map(repr, self._dtype_names())) or "None"
        if isinstance(self._dtype, frozenset):
            dtype = f"{{{dtype}}}"
        return f"bridge.TensorSpec(shape={self._shape}, dtype={dtype}, name={self._name!r})"


def _parse_extent(text: str) -> int:
    if text == "?":
        return -1
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text) or not -1 <= int(text) < 2**31:
        raise SpecError(f"{text!r} is not an extent. Write a whole number below 2**31, or ? or -1 for any.")
    return int(text)


def _parse_shape(text: str) -> PartialShape:
    if text.strip() == "*":
        return None
    return tuple(_parse_extent(extent.strip()) for extent in text.split(",") if extent.strip())


def _parse_dtype(text: str) -> DataType | None:
    if not text.strip():
        return None
    # A handle may say what it holds, as in DT_RESOURCE(2,?:DT_INT32). That is checked, and not kept.
    parts = re.fullmatch(r"([^()]*)(?:\((?:([^():]*):)?([^():]*)\)\s*)?", text)
    if parts is None:
        raise SpecError(f"{text!r} is not a dtype. Write it like DT_FLOAT or DT_RESOURCE(2,?:DT_INT32).")
    name, inner_shape, inner_name = parts.groups()
    try:
        if inner_name is not None:
            _parse_shape(inner_shape or "")
            DataType.parse(inner_name)
        dtype = DataType.parse(name)
    except DTypeError as error:
        raise SpecError(*error.args) from None
    if dtype is DataType.DT_INVALID:
        raise SpecError("DT_INVALID is not a dtype. Leave the entry empty to allow any.")
    return dtype


def _entries(text: str, separator: str, what: str, names: list[str]) -> list[str] | None:
    if not text.strip():
        return None
    entries = re.split(separator, text)
    if len(entries) != len(names):
        raise SpecError(f"There are {len(names)} names, {names}, but {len(entries)} {what}, {entries}.")
    return entries


def parse_specs(names: str, dtypes: str = "", shapes: str = "") -> list[TensorSpec]:
    """Make specs from the text of TensorFlow's command-line flags.

    Parameters
    ----------
    names : str
        The names, separated by commas, such as "a,b".
    dtypes : str
        A dtype for each name, such as "DT_FLOAT,DT_INT32". An empty string allows any.
    shapes : str
        A shape for each name, separated by colons, such as "1,?,3:4". An empty string allows any.

    Returns
    -------
    list of TensorSpec
        One for each name, in order.

    Raises
    ------
    SpecError
        If an entry is malformed, a name repeats, or the lists differ in length.
    TypeError
        If an argument is not a string.
    """
    if not all(isinstance(text, str) for text in (names, dtypes, shapes)):
        raise TypeError('parse_specs takes strings, such as "a,b", "DT_FLOAT,DT_INT32" and "1,?,3:4".')
    name_list = [name.strip() for name in names.split(",") if name.strip()]
    dtype_list = _entries(dtypes, r",(?![^()]*\))", "dtypes", name_list) or [""] * len(name_list)
    shape_list = _entries(shapes, ":", "shapes", name_list) or ["*"] * len(name_list)
    specs: dict[str, TensorSpec] = {}
    for name, dtype, shape in zip(name_list, dtype_list, shape_list, strict=True):
        if name in specs:
            raise SpecError(f"The name {name!r} is given twice.")
        try:
            specs[name] = TensorSpec(_parse_shape(shape), _parse_dtype(dtype), name)
        except SpecError as error:
            raise SpecError(f"For {name!r}: {error}") from None
    return list(specs.values())
