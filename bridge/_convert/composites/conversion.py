"""`to` and `explain` for a composite: read it, fit it to the target, and hand over each dense part."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from bridge._convert.composites.forms import Composite, Ragged, RaggedTarget, Sparse, SparseTarget
from bridge._convert.composites.parts import Part
from bridge._convert.composites.ragged import arrange_ragged
from bridge._convert.composites.sparse import arrange_sparse
from bridge._convert.convert import to_at
from bridge._convert.explain import explain as explain_dense
from bridge._convert.request import dtype_asked
from bridge._convert.target import Target
from bridge.core import hooks
from bridge.core.dtype import DType, dtype
from bridge.core.errors import (
    BridgeError,
    DTypeError,
    LayoutError,
    copy_required,
    passing_through,
    refused_by,
)
from bridge.core.route import Route
from bridge.core.tracking import record_copy

Options = Mapping[str, Any]
_REMEDIES = {"sparse": "Make it dense first", "ragged": "Its rows may differ in length, so pad them first"}


class _Arranged(NamedTuple):
    """A form that is ready for its target, and what each of its parts is to be asked."""

    form: Sparse | Ragged
    limits: SparseTarget | RaggedTarget
    options: Options
    device: object
    cast: DType | None  # For the values.
    is_own: bool

    def request(self, name: str, part: Part) -> tuple[Any, dict[str, Any]]:
        """The source and the options of `to` for one part."""
        copy = self.options["copy"]
        if part.why_new and copy is False:
            raise copy_required(part.why_new)
        may_have_gaps = name.startswith("indices[") and getattr(self.limits, "coordinates", "") != "vectors"
        # The target's own arrays know where they were placed.
        return part.source if self.is_own else part.tensor, {
            "copy": None if part.why_new else copy,
            "device": self.device,
            "stream": self.options["stream"],
            "share_readonly": self.options["share_readonly"],
            "dtype": self.cast if name == "values" else part.cast,
            "order": self.options["order"] if may_have_gaps else "C",
        }


def _read(composite: Composite, obj: object) -> Sparse | Ragged:
    try:
        return composite.read(obj)
    except BridgeError:
        raise
    except Exception as error:
        raise refused_by(obj, error) from error


def _held_by(limits: SparseTarget, wanted: DType, rule: object, name: str) -> DType:
    if limits.value_types is None or wanted.name in limits.value_types:
        return wanted
    if isinstance(rule, str) and "float" in wanted.name and rule == "auto":
        return dtype("float32")
    raise DTypeError(f"{name} has no sparse tensors of {wanted}. Cast the values with dtype=.")


def _device_for(values: Part, target: Target) -> object:
    """Where the values are, if the target can have them there, so that parts made on the host join them."""
    device = values.tensor.device
    if device == "cpu" or explain_dense(values.tensor, target, device=device).action == "refuse":
        return None
    return device


def _arrange(composite: Composite, obj: object, target: Target, options: Options) -> _Arranged | None:
    """None if `obj` is the target's own, and all that was asked for already."""
    limits = hooks.frameworks().composite_target(target.name, composite.kind)
    rule, device = options["dtype"], options["device"]
    is_own = limits is not None and isinstance(obj, limits.native)
    may_stay = is_own and not options["copy"] and options["stream"] is None
    if may_stay and rule is None and device is None:
        return None
    form = _read(composite, obj)
    if limits is None:
        raise LayoutError(
            f"{target.name} has no {composite.kind} tensors, and this {type(obj).__name__} is one. "
            f"{_REMEDIES[composite.kind]}."
        )
    values: Part = form.values
    element = values.tensor.dtype
    wanted = dtype_asked(element, target, rule, options["in_container"])
    may_stay = may_stay and wanted == element
    if may_stay and (device is None or explain_dense(values.source, target, device=device).zero_copy):
        return None
    # A target that narrows the values unasked also checks that they fit, so that is left to it.
    cast = None if wanted == dtype_asked(element, target, None, False) else wanted
    if isinstance(form, Ragged):
        form = arrange_ragged(
            form, limits, target.name, may_widen=not is_own and options["copy"] is not False
        )
    else:
        if (held := _held_by(limits, wanted, rule, target.name)) != wanted:
            cast = wanted = held
        sums_first = wanted != element and "float" not in element.name and "complex" not in element.name
        form = arrange_sparse(form, limits, target.name, is_own=is_own, sums_first=sums_first)
    return _Arranged(
        form, limits, options, _device_for(values, target) if device is None else device, cast, is_own
    )


def _arranged(composite: Composite, obj: object, target: Target, options: Options) -> _Arranged | None:
    try:
        return _arrange(composite, obj, target, options)
    except (DTypeError, LayoutError) as error:
        if options["in_table"]:
            passing_through(error)
        raise


def convert(composite: Composite, obj: object, target: Target, options: Options, where: str) -> Any:
    """`options` are the keyword arguments of `to`, with `in_container` and `in_table`."""
    return hooks.frameworks().uncompiled(_convert)(composite, obj, target, options, where)


def _convert(composite: Composite, obj: object, target: Target, options: Options, where: str) -> Any:
    arranged = _arranged(composite, obj, target, options)
    if arranged is None:
        return obj

    def convert_part(name: str, part: Part) -> Any:
        try:
            source, asked = arranged.request(name, part)
            if part.why_new:
                record_copy(f"At {where}.{name}: {part.why_new}", part.tensor.nbytes)
            return to_at(f"{where}.{name}", source, target, asked)
        except BridgeError as error:
            error.args = (f"In its {name}: {error}",)
            raise

    converted: Any = arranged.form.map(convert_part)
    return arranged.limits.build(converted)


def explain(composite: Composite, obj: object, target: Target, options: Options) -> Route:
    """It checks and rearranges the indices as `convert` does, since only they say what can be shared."""
    route: Route = hooks.frameworks().uncompiled(_explain)(composite, obj, target, options)
    return route


def _explain(composite: Composite, obj: object, target: Target, options: Options) -> Route:
    arranged = _arranged(composite, obj, target, options)
    if arranged is None:
        return Route("share", f"it is {target.name}'s own tensor already")
    routes: dict[str, Route] = {}

    def explain_part(name: str, part: Part) -> None:
        try:
            source, asked = arranged.request(name, part)
            route = explain_dense(source, target, **asked)
        except BridgeError as error:
            route = Route("refuse", str(error))
        if part.why_new and route.action != "refuse":
            route = Route("copy", part.why_new, nbytes_copied=part.tensor.nbytes + route.nbytes_copied)
        routes[name] = route

    arranged.form.map(explain_part)
    worst = max((route.action for route in routes.values()), key=("share", "copy", "refuse").index)
    names_by_reason: dict[str, list[str]] = {}
    for name, route in routes.items():
        if route.action == worst:
            names_by_reason.setdefault(route.reason, []).append(name)
    return Route(
        worst,
        "; ".join(f"for its {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()),
        nbytes_copied=0 if worst == "refuse" else sum(route.nbytes_copied for route in routes.values()),
        parts={f".{name}": route for name, route in routes.items()},
    )
