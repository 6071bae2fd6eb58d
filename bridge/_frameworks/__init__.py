"""All that names a framework, and `register`. It may import `_convert` and the layers below that.

This module finds the adapter for a target's name or a tensor's type. An adapter is a module or a folder
here, imported only when its framework is asked for or one of its objects is met.

An adapter may have `target()` and `reader_for(cls)`. For sparse and ragged tensors, its `composites.py` may
have `take_apart(obj)`, `sparse_target()` and `ragged_target()`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from bridge._convert.target import Target, through_dlpack
from bridge.core.dtype_table import STANDARD

if TYPE_CHECKING:
    from bridge._convert.composites import Composite, RaggedTarget, SparseTarget
    from bridge.core.dtype import DType
    from bridge.core.tensor import Tensor


class Framework(NamedTuple):
    name: str  # Of its adapter, and of its target.
    module: str  # What its users import.
    aliases: tuple[str, ...] = ()  # Its other names as a target, and other packages that define its types.
    is_target: bool = True
    parts: tuple[str, ...] = ()  # The optional modules that its adapter has.


FRAMEWORKS = (
    Framework("numpy", "numpy", parts=("composites",)),
    Framework("torch", "torch", parts=("streams", "allocators", "pytrees", "composites")),
    Framework("jax", "jax", ("jaxlib",), parts=("streams", "pytrees", "composites")),
    Framework("tensorflow", "tensorflow", ("tf",), parts=("composites",)),
    Framework("cupy", "cupy", ("cupyx",), parts=("streams", "allocators", "composites")),
    Framework("arrow", "pyarrow", parts=("composites",)),
    Framework("onnxruntime", "onnxruntime"),
    Framework("mlx", "mlx.core"),
    Framework("scipy", "scipy", parts=("composites",)),
    Framework("pandas", "pandas", is_target=False, parts=("blocks", "composites")),
    Framework("polars", "polars", is_target=False, parts=("composites",)),
    Framework("sparse", "sparse", is_target=False, parts=("composites",)),
    Framework("awkward", "awkward", is_target=False, parts=("composites",)),
    Framework("keras", "keras", is_target=False),
    Framework("xarray", "xarray", is_target=False),
    Framework("zarr", "zarr", is_target=False),
)
BUILT_IN = {framework.name: framework for framework in FRAMEWORKS if framework.is_target}
ENTRY_POINT_GROUP = "bridge.adapters"
_BY_PACKAGE = {
    package: framework
    for framework in FRAMEWORKS
    for package in (framework.module.partition(".")[0], *framework.aliases)
}

_registered: dict[str, Target] = {}

# Adapters read this when they are imported. Tests clear it to run the public routes.
use_private_calls = True


def adapter(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def parts_in_use(part: str) -> list[ModuleType]:
    """That module of each adapter which has one, and whose framework has been imported."""
    return [
        adapter(f"{framework.name}.{part}")
        for framework in FRAMEWORKS
        if part in framework.parts and sys.modules.get(framework.module) is not None
    ]


def _frameworks_of(cls: type) -> Iterable[Framework]:
    packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__)
    return dict.fromkeys(_BY_PACKAGE[package] for package in packages if package in _BY_PACKAGE)


def reader_for(cls: type) -> object:
    """A Source or a function that reads instances of `cls`, if it comes from a known framework."""
    for framework in _frameworks_of(cls):
        if hasattr(module := adapter(framework.name), "reader_for"):
            return module.reader_for(cls)
    return None


def blocks_reader_for(cls: type) -> Any:
    """A function that gives the blocks of columns in a table of that type, or None."""
    owners = [framework for framework in _frameworks_of(cls) if "blocks" in framework.parts]
    return adapter(f"{owners[0].name}.blocks").blocks_of if owners else None


def _composites_function(framework: Framework | None, name: str) -> Any:
    if framework is None or "composites" not in framework.parts:
        return None
    return getattr(adapter(f"{framework.name}.composites"), name, None)


def composite_of(obj: object) -> Composite | None:
    """How to read `obj`, if it is a sparse or ragged tensor of a known framework."""
    for framework in _frameworks_of(type(obj)):
        if take_apart := _composites_function(framework, "take_apart"):
            composite: Composite | None = take_apart(obj)
            return composite
    return None


def composite_target(name: str, kind: str) -> SparseTarget | RaggedTarget | None:
    """How that target takes "sparse" or "ragged" tensors, or None if it has none."""
    describe = _composites_function(BUILT_IN.get(name), f"{kind}_target")
    return describe() if describe else None


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile` would trace the NumPy calls in it, and fail, even where no tensor is PyTorch's."""
    disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
    return function if disable is None else disable(function)


def dtype_of_arrow_type(data_type: object) -> DType:
    from bridge._ingest.arrow import element_type

    return element_type(data_type)


def framework_of(cls: type) -> str | None:
    """The name of the target whose library defines `cls` or one of its bases."""
    for name, target in _registered.items():
        if issubclass(cls, target.native):
            return name
    return next((framework.name for framework in _frameworks_of(cls) if framework.is_target), None)


def canonical_name(spec: str | ModuleType) -> str:
    """A target's own name, for any spelling of it or for one of its modules."""
    if isinstance(spec, ModuleType):
        name = spec.__name__.lower()
        if name not in _registered:
            # SciPy and scikit-learn carry their own copies of this package of array API namespaces.
            name = name.rpartition("array_api_compat.")[2].partition(".")[0]
    elif isinstance(spec, str):
        name = spec.lower()
    else:
        raise TypeError(f"target must be a framework's name, module, tensor or tensor type, not {spec!r}.")
    return _BY_PACKAGE[name].name if name in _BY_PACKAGE else name


def target_for(spec: str | ModuleType) -> Target:
    name = canonical_name(spec)
    if name in BUILT_IN:
        try:
            module = adapter(name)
        except ModuleNotFoundError as error:
            message = f"Target {name!r} needs the package {error.name!r}, which is not installed."
            raise ModuleNotFoundError(message, name=error.name) from error
        target: Target = module.target()
        return target
    return _registered.get(name) or _from_entry_point(name, spec)


def _from_entry_point(name: str, spec: str | ModuleType) -> Target:
    from importlib.metadata import entry_points

    offered = {point.name.lower(): point for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in offered and hasattr(spec, "__array_api_version__") and hasattr(spec, "from_dlpack"):
        from bridge._frameworks.array_api import target_for_namespace

        return target_for_namespace(spec)
    if name not in offered:
        known = ", ".join(dict.fromkeys([*BUILT_IN, *_registered, *offered]))
        raise ValueError(f"Unknown target {name!r}. The targets are: {known}. bridge.register adds one.")
    loaded = offered[name].load()
    if name not in _registered and callable(loaded):
        loaded()
    if name not in _registered:
        raise ValueError(f"Entry point {offered[name].value!r} did not call bridge.register({name!r}, ...).")
    return _registered[name]


def register(
    name: str,
    from_dlpack: Callable[[Tensor], Any],
    *,
    dtypes: Iterable[object] = STANDARD,
    devices: Iterable[object] = ("cpu",),
    layout: Literal["any", "forward", "dense", "c"] = "c",
    alignment: int | None = 64,
    writes: bool = True,
    tensor_type: type | None = None,
) -> None:
    """Add a target for `to` and `explain`.

    Parameters
    ----------
    name
        The target's name, in any letter case.
    from_dlpack
        Makes the framework's tensor from a Tensor. It gets only Tensors within the limits below.
    dtypes, devices
        What the framework can hold.
    layout
        "any" for any strides, "forward" for none that is negative, "dense" for a block in any order
        of its axes, or "c" for C order.
    alignment
        The alignment that it needs, in bytes: a power of two up to 64, or None for any address.
    writes
        Whether it may write to memory that it cannot mark read-only. Such memory is then copied.
    tensor_type
        Its tensor class. Instances come back from `to` as they are, and can name the target.

    Raises
    ------
    ValueError
        If the name is taken, or `layout` or `alignment` is invalid.
    TypeError
        If an argument has the wrong type.
    """
    if not isinstance(name, str) or not name or not callable(from_dlpack):
        raise TypeError(f"register takes a name and a function, not {name!r} and {from_dlpack!r}.")
    if isinstance(dtypes, str) or isinstance(devices, str):
        raise TypeError("dtypes and devices are collections. Put a single one in a list.")
    key = name.lower()
    if canonical_name(key) in BUILT_IN or key in _registered:
        raise ValueError(f"There is a target named {name!r} already.")
    _registered[key] = Target(
        key,
        through_dlpack(from_dlpack),
        dtypes=dtypes,
        devices=tuple(devices),
        layout=layout,
        alignment=alignment,
        writes=writes,
        native=() if tensor_type is None else (tensor_type,),
    )
