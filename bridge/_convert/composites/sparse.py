"""Fits a sparse tensor to a target: its format, its order, and the layout and dtype of its indices."""

from collections.abc import Sequence

from bridge._convert.composites.checks import Findings, check_shapes, examine, integers
from bridge._convert.composites.entries import Entries, entries_of
from bridge._convert.composites.forms import BLOCKED, BY_COLUMN, Format, Sparse, SparseTarget
from bridge._convert.composites.parts import Array, Part, new_array, new_indices
from bridge.core.dtype import DType
from bridge.core.errors import LayoutError

# Best first. COO comes last for all, since it can leave the values in their order.
_NEAREST: dict[Format, tuple[Format, ...]] = {
    "coo": (),
    "csr": ("csr",),
    "csc": ("csc",),
    "bsr": ("bsr", "csr"),
    "bsc": ("bsc", "bsr", "csc", "csr"),
}
_DISORDER = "the indices are unsorted or repeated"


def _index_type(sparse: Sparse, format: Format, count: int, limits: SparseTarget, name: str) -> DType:
    """The source's own, if the target takes it and it can count that far."""
    largest = max((*sparse.shape, 0 if format == "coo" else count))
    allowed = limits.index_types(format, sparse.shape)
    wide_enough = [element for element in allowed if largest < 2 ** (element.bits - 1)]
    if not wide_enough:
        raise LayoutError(
            f"{name} has {allowed[-1]} indices here, which are too narrow for a sparse tensor of shape "
            f"{sparse.shape} with {count} entries."
        )
    parts = sparse.indices if isinstance(sparse.indices, tuple) else (sparse.indices,)
    return next((part.tensor.dtype for part in parts if part.tensor.dtype in wide_enough), wide_enough[0])


def _without_slack(sparse: Sparse) -> Sparse:
    """Leaves out the entries after the last offset."""
    if sparse.format == "coo" or sparse.batch_ndim:
        return sparse
    used = slice(max(int(integers(sparse.offsets)[-1]), 0))
    return sparse._replace(values=sparse.values.rows(used), indices=sparse.indices.rows(used))


def _keeps_batches(sparse: Sparse, found: Findings, limits: SparseTarget) -> bool:
    if sparse.format == "coo" or sparse.format not in limits.formats or not limits.has_batch_axes:
        return False
    parts = (sparse.values, sparse.indices, sparse.offsets)
    is_whole = all(part.shape[: sparse.batch_ndim] == sparse.batch for part in parts)
    return is_whole and found.is_canonical and not found.has_unused


def _choose_format(sparse: Sparse, found: Findings, limits: SparseTarget, name: str) -> tuple[Format, str]:
    """The format, and why the indices must be made anew for it, or "" if they need not."""
    if sparse.batch_ndim and not _keeps_batches(sparse, found, limits):
        return "coo", f"{name} takes these batches only as a sparse axis"
    if sparse.dense and not limits.has_dense_axes:
        return "coo", f"{name} has no dense axes in a sparse tensor"
    format: Format = next((each for each in _NEAREST[sparse.format] if each in limits.formats), "coo")
    if format != sparse.format:
        return format, f"{name} takes this {sparse.format.upper()} tensor only as {format.upper()}"
    return format, "the padding is left out" if found.has_unused else ""


def _new_coordinates(axes: Sequence[Array], count: int, element: DType, layout: str, why: str) -> object:
    if layout.endswith("vectors"):
        return tuple(new_indices(axis, element, why) for axis in axes)
    by_axis = layout == "by axis"
    matrix = new_array((len(axes), count) if by_axis else (count, len(axes)), element)
    for place, axis in zip(matrix if by_axis else matrix.T, axes, strict=True):
        place[...] = axis
    return Part(matrix, why)


def _with_indices_fitted(sparse: Sparse, limits: SparseTarget, name: str) -> Sparse:
    indices, layout, count = sparse.indices, limits.coordinates, sparse.values.shape[sparse.batch_ndim]
    element = _index_type(sparse, sparse.format, count, limits, name)
    if sparse.format != "coo":
        return sparse._replace(indices=indices.typed(element), offsets=sparse.offsets.typed(element))
    if layout.endswith("vectors"):
        axes = indices if isinstance(indices, tuple) else indices.columns()
        return sparse._replace(indices=tuple(axis.typed(element) for axis in axes))
    if isinstance(indices, tuple) and len(indices) != 1:
        why = f"{name} keeps the indices of all axes in one matrix"
        axes = [axis.array for axis in indices]
        return sparse._replace(indices=_new_coordinates(axes, count, element, layout, why))
    matrix = indices[0].reshaped((count, 1)) if isinstance(indices, tuple) else indices
    return sparse._replace(indices=(matrix.transposed() if layout == "by axis" else matrix).typed(element))


def _entries_for(sparse: Sparse, found: Findings, format: Format, limits: SparseTarget) -> Entries:
    entries = entries_of(sparse)
    if found.has_unused:
        entries = entries.without_padding()
    if sparse.block and format not in BLOCKED:
        entries = entries.without_blocks()
    if sparse.dense and not limits.has_dense_axes:
        entries = entries.with_value_axes_indexed(len(sparse.dense))
    return entries.transposed() if format in BY_COLUMN else entries


def arrange_sparse(
    sparse: Sparse, limits: SparseTarget, name: str, *, is_own: bool, sums_first: bool
) -> Sparse:
    """The form from which the target `name` is to build, checked.

    `sums_first` says that the values will be cast in a way which would change the sum of duplicates.
    """
    check_shapes(sparse)
    if is_own and sparse.is_padded and not sums_first:
        return _with_indices_fitted(sparse, limits, name)  # It understands its own padding and batches.
    sparse = _without_slack(sparse)
    found = examine(sparse)
    if limits.needs_square_blocks and len(set(sparse.block)) > 1 and not is_own:
        limits = limits._replace(formats=tuple(each for each in limits.formats if each not in BLOCKED))
    format, why = _choose_format(sparse, found, limits, name)
    # Frameworks sort a compressed tensor in place, unasked, so the source's values cannot be shared either.
    is_unsettled = sparse.format != "coo" and not found.is_canonical and not sparse.is_padded
    must_sort = is_unsettled or sums_first or format != "coo" or limits.needs_canonical_coo
    if not why and (found.is_canonical or not must_sort):
        return _with_indices_fitted(sparse._replace(is_canonical=found.is_canonical), limits, name)

    entries = _entries_for(sparse, found, format, limits)
    is_canonical = not is_unsettled and entries.is_canonical()
    if must_sort and not is_canonical:
        why_sorted = f"{name} needs the entries in another order" if found.is_canonical else _DISORDER
        entries, is_canonical, why = entries.summed(why_sorted), True, why or why_sorted
    count = entries.values.shape[0]
    element = _index_type(sparse, format, count, limits, name)
    if format == "coo":
        indices, offsets = _new_coordinates(entries.axes, count, element, limits.coordinates, why), None
    else:
        indices, offsets = (
            new_indices(each, element, why) for each in (entries.axes[1], entries.row_offsets())
        )
    return Sparse(format, sparse.shape, entries.values, indices, offsets, is_canonical=is_canonical)
