"""`to` and `explain` for a composite: read it, fit it to the target, and treat each part as a dense tensor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from bridge._convert.composites import ragged, sparse
from bridge._convert.composites.forms import Composite, Ragged, RaggedTarget, Sparse, SparseTarget
from bridge._convert.composites.parts import Part
from bridge._convert.composites.views import dtype_asked
from bridge._convert.convert import to
from bridge._convert.explain import explain as explain_dense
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
_REMEDIES = {"sparse": "Make it dense first", "ragged": "Pad its rows to one length first"}


def take_apart(obj: object) -> Composite | None:
    """None unless `obj` is a sparse or ragged tensor. None of it is read yet."""
    composite: Composite | None = hooks.frameworks().composite_of(obj)
    return composite


class _Arranged(NamedTuple):
    """A form that is ready for its target, and what each of its parts is to be asked."""

    form: Sparse | Ragged
    limits: SparseTarget | RaggedTarget
    options: Options
    device: object
    dtype: object
    is_own: bool

    def request(self, name: str, part: Part) -> tuple[Any, dict[str, Any]]:
        """The arguments of `to` for one part."""
        copy = self.options.get("copy")
        if part.why_new:
            if copy is not None and not copy:
                raise copy_required(part.why_new)
            copy = None
        may_have_gaps = name.startswith("indices[") and getattr(self.limits, "coordinates", "") != "vectors"
        return part.source if self.is_own else part.tensor, {
            "copy": copy,
            "device": self.device,
            "stream": self.options.get("stream"),
            "share_readonly": self.options.get("share_readonly", False),
            "dtype": self.dtype if name == "values" else part.cast,
            "order": self.options.get("order") if may_have_gaps else "C",
        }


def _read(composite: Composite, obj: object) -> Sparse | Ragged:
    try:
        return composite.read(obj)
    except BridgeError:
        raise
    except Exception as error:
        raise refused_by(obj, error) from error


def _is_exact(element: DType) -> bool:
    return "float" not in element.name and "complex" not in element.name


def _held_by(limits: SparseTarget, wanted: DType, rule: object, name: str) -> DType:
    if limits.value_types is None or wanted.name in limits.value_types:
        return wanted
    if isinstance(rule, str) and rule == "auto" and "float" in wanted.name:
        return dtype("float32")
    raise DTypeError(f"{name} has no sparse tensors of {wanted}. Cast the values with dtype=.")


def _can_be_on(device: object, part: Part, target: Target) -> bool:
    return explain_dense(part.tensor, target.name, device=device).action != "refuse"


def _arrange(composite: Composite, obj: object, target: Target, options: Options) -> _Arranged | None:
    """None if `obj` is the target's own, and all that was asked for already."""
    limits = hooks.frameworks().composite_target(target.name, composite.kind)
    rule, device = options.get("dtype"), options.get("device")
    is_own = limits is not None and isinstance(obj, limits.native)
    may_stay = is_own and not options.get("copy") and options.get("stream") is None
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
    wanted = (
        element if rule is None else dtype_asked(element, target, rule, bool(options.get("in_container")))
    )
    if may_stay and wanted == element:  # noqa: SIM102
        if device is None or explain_dense(values.source, target.name, device=device).zero_copy:
            return None
    if wanted == element:
        rule = None
    if isinstance(form, Ragged):
        form = ragged.arrange(form, limits, target.name)
    else:
        if (held := _held_by(limits, wanted, options.get("dtype"), target.name)) != wanted:
            rule = wanted = held
        sums_first = wanted != element and _is_exact(element)
        form = sparse.arrange(form, limits, target.name, is_own=is_own, sums_first=sums_first)
    home = values.tensor.device
    if device is None and home != "cpu" and _can_be_on(home, values, target):
        device = home  # Parts that were made on the host join the others.
    return _Arranged(form, limits, options, device, rule, is_own)


def _arranged(composite: Composite, obj: object, target: Target, options: Options) -> _Arranged | None:
    try:
        return _arrange(composite, obj, target, options)
    except (DTypeError, LayoutError) as error:
        if options.get("in_table"):
            passing_through(error)
        raise


def convert(composite: Composite, obj: object, target: Target, options: Options, where: str) -> Any:
    """`options` are the keyword arguments of `to`, with `in_container` and `in_table`."""
    arranged = _arranged(composite, obj, target, options)
    if arranged is None:
        return obj

    def convert_part(name: str, part: Part) -> Any:
        try:
            source, asked = arranged.request(name, part)
            if part.why_new:
                record_copy(f"At {where}.{name}: {part.why_new}", part.tensor.nbytes)
            return to(source, target.name, **asked)
        except BridgeError as error:
            error.args = (f"In its {name}: {error}",)
            raise

    converted: Any = arranged.form.map(convert_part)
    return arranged.limits.build(converted)


def explain(composite: Composite, obj: object, target: Target, options: Options) -> Route:
    """It checks and rearranges the indices as `convert` does, since only they say what can be shared."""
    arranged = _arranged(composite, obj, target, options)
    if arranged is None:
        return Route("share", f"it is {target.name}'s own tensor already")
    routes: dict[str, Route] = {}

    def explain_part(name: str, part: Part) -> None:
        try:
            source, asked = arranged.request(name, part)
            route = explain_dense(source, target.name, **asked)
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
