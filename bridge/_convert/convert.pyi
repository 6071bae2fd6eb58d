from collections import OrderedDict, defaultdict
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar, overload, type_check_only

import jax
import mlx.core
import numpy
import torch
from numpy.typing import NDArray
from typing_extensions import Buffer, Unpack

from bridge._convert.target import Target
from bridge.core.tensor import Tensor

@type_check_only
class _Options(TypedDict, total=False):
    copy: bool | None
    device: object
    stream: object
    share_readonly: bool
    dtype: object
    order: Literal["C"] | None

@type_check_only
class _Table(Protocol):
    @property
    def columns(self) -> object: ...
    def __arrow_c_stream__(self) -> object: ...

@type_check_only
class _HasDLPack(Protocol):
    def __dlpack__(self) -> object: ...

@type_check_only
class _HasArray(Protocol):
    @property
    def shape(self) -> object: ...
    @property
    def dtype(self) -> object: ...
    def __array__(self) -> object: ...

# These stand for the frameworks' classes. One that is not installed would be Any, and match everything.
@type_check_only
class _TorchTensor(_HasDLPack, Protocol):
    def data_ptr(self) -> int: ...

@type_check_only
class _JaxOrMlxArray(Protocol):
    @property
    def at(self) -> object: ...
    @property
    def itemsize(self) -> int: ...

_TensorLike: TypeAlias = _HasDLPack | _HasArray | Buffer
_Key = TypeVar("_Key")
# Inside a container, an array of strings or dates passes through, and so does a NumPy scalar.
_Numeric = TypeVar(
    "_Numeric", bound=NDArray[numpy.number[Any] | numpy.bool] | Tensor | _TorchTensor | _JaxOrMlxArray
)

@overload
def to(obj: _Table, target: object, /, **options: Unpack[_Options]) -> dict[Any, Any]: ...
@overload
def to(
    obj: OrderedDict[Any, Any] | defaultdict[Any, Any], target: object, /, **options: Unpack[_Options]
) -> Any: ...
@overload
def to(obj: _TensorLike, target: Literal["numpy"], /, **options: Unpack[_Options]) -> NDArray[Any]: ...
@overload
def to(
    obj: dict[_Key, _Numeric], target: Literal["numpy"], /, **options: Unpack[_Options]
) -> dict[_Key, NDArray[Any]]: ...
@overload
def to(
    obj: list[_Numeric], target: Literal["numpy"], /, **options: Unpack[_Options]
) -> list[NDArray[Any]]: ...
@overload
def to(obj: _TensorLike, target: Literal["torch"], /, **options: Unpack[_Options]) -> torch.Tensor: ...
@overload
def to(
    obj: dict[_Key, _Numeric], target: Literal["torch"], /, **options: Unpack[_Options]
) -> dict[_Key, torch.Tensor]: ...
@overload
def to(
    obj: list[_Numeric], target: Literal["torch"], /, **options: Unpack[_Options]
) -> list[torch.Tensor]: ...
@overload
def to(obj: _TensorLike, target: Literal["jax"], /, **options: Unpack[_Options]) -> jax.Array: ...
@overload
def to(
    obj: dict[_Key, _Numeric], target: Literal["jax"], /, **options: Unpack[_Options]
) -> dict[_Key, jax.Array]: ...
@overload
def to(obj: list[_Numeric], target: Literal["jax"], /, **options: Unpack[_Options]) -> list[jax.Array]: ...
@overload
def to(obj: _TensorLike, target: Literal["mlx"], /, **options: Unpack[_Options]) -> mlx.core.array: ...
@overload
def to(
    obj: dict[_Key, _Numeric], target: Literal["mlx"], /, **options: Unpack[_Options]
) -> dict[_Key, mlx.core.array]: ...
@overload
def to(
    obj: list[_Numeric], target: Literal["mlx"], /, **options: Unpack[_Options]
) -> list[mlx.core.array]: ...
@overload
def to(
    obj: _TensorLike, target: NDArray[Any] | type[NDArray[Any]], /, **options: Unpack[_Options]
) -> NDArray[Any]: ...
@overload
def to(
    obj: _TensorLike, target: torch.Tensor | type[torch.Tensor], /, **options: Unpack[_Options]
) -> torch.Tensor: ...
@overload
def to(
    obj: _TensorLike, target: jax.Array | type[jax.Array], /, **options: Unpack[_Options]
) -> jax.Array: ...
@overload
def to(  # type: ignore[overload-cannot-match, unused-ignore]  # Only where JAX's types are not read.
    obj: _TensorLike, target: mlx.core.array | type[mlx.core.array], /, **options: Unpack[_Options]
) -> mlx.core.array: ...
@overload
def to(obj: object, target: object, /, **options: Unpack[_Options]) -> Any: ...
def identity_of_view(tensor: Tensor) -> object: ...
def to_at(where: str, obj: object, target: Target, options: dict[str, Any]) -> Any: ...
def as_tensor(obj: object, /, *, device: object = None, copy: bool | None = None) -> Tensor: ...
def from_dlpack(obj: object, /, *, device: object = None, copy: bool | None = None) -> Tensor: ...
