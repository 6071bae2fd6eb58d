"""Ragged tensors: every source against every target, and the ways in which lists go wrong."""

import itertools
import warnings

import numpy
import pandas
import polars
import pyarrow
import pyarrow.compute
import pytest
import tensorflow as tf
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge import LayoutError, explain, to

TARGETS = ("arrow", "torch", "tensorflow")
ROWS = [[1.0, 2.0], [], [3.0, 4.0, 5.0]]
FLOATS = pyarrow.list_(pyarrow.float64())


def flat(rows):
    return numpy.array(list(itertools.chain(*rows)), "float64")


def offsets(rows, start=0):
    return numpy.cumsum([start, *map(len, rows)])


def jagged(values, offsets, lengths=None):
    return torch.nested.nested_tensor_from_jagged(
        torch.tensor(values), torch.tensor(offsets), None if lengths is None else torch.tensor(lengths)
    )


def awkward(rows):
    import awkward

    return awkward.from_arrow(pyarrow.array(rows, FLOATS))


def from_buffers(offsets, values):
    """PyArrow checks only the first offset and the last."""
    ends = numpy.array([0] * (len(offsets) - 1) + [len(values)], "int32")
    buffers = [None, pyarrow.py_buffer(ends)]
    lists = pyarrow.Array.from_buffers(FLOATS, len(offsets) - 1, buffers, children=[pyarrow.array(values)])
    ends[:] = offsets
    return lists


SOURCES = {
    "arrow": lambda rows: pyarrow.array(rows, FLOATS),
    "arrow large": lambda rows: pyarrow.array(rows, pyarrow.large_list(pyarrow.float64())),
    "arrow view": lambda rows: pyarrow.array(rows, pyarrow.list_view(pyarrow.float64())),
    "arrow sliced": lambda rows: pyarrow.array([None, [9, None], *rows, [None]], FLOATS)[2:-1],
    "arrow chunked": lambda rows: pyarrow.chunked_array([[[9], *rows[:1]], [], rows[1:]], FLOATS)[1:],
    "torch": lambda rows: jagged(flat(rows), offsets(rows)),
    "torch sliced": lambda rows: jagged(numpy.pad(flat(rows), 2), offsets(rows, 2)),
    "torch gaps": lambda rows: jagged(
        flat([[*row, 9] for row in rows]), offsets([[*row, 9] for row in rows]), list(map(len, rows))
    ),
    "torch strided": lambda rows: torch.nested.nested_tensor(rows, dtype=torch.float64),
    "tensorflow": lambda rows: tf.RaggedTensor.from_row_splits(flat(rows), offsets(rows), validate=False),
    "polars": lambda rows: polars.Series([[9.0], *rows], dtype=polars.List(polars.Float64))[1:],
    "pandas arrow": lambda rows: pandas.Series(rows, dtype=pandas.ArrowDtype(FLOATS)),
    "pandas lists": pandas.Series,
    "pandas arrays": lambda rows: pyarrow.array(rows, FLOATS).to_pandas(),
    "awkward": awkward,
    "awkward reordered": lambda rows: awkward(rows[::-1])[::-1],
}


def rows_of(ragged):
    if isinstance(ragged, torch.Tensor):
        return [row.tolist() for row in ragged.unbind()]
    return ragged.to_list() if isinstance(ragged, tf.RaggedTensor) else ragged.to_pylist()


def sums_of(ragged):
    """Of each row, as the target computes them."""
    if isinstance(ragged, torch.Tensor):
        assert ragged.layout == torch.jagged
        return ragged.sum(1).tolist()
    if isinstance(ragged, tf.RaggedTensor):
        return tf.reduce_sum(ragged, 1).numpy().tolist()
    ragged.validate(full=True)
    parents = pyarrow.compute.list_parent_indices(ragged)
    return numpy.bincount(parents, ragged.flatten(), len(ragged)).tolist()


uneven = st.lists(st.lists(st.integers(-9, 9).map(float), max_size=4), min_size=2, max_size=5).filter(
    lambda rows: len(set(map(len, rows))) > 1
)


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=10)
@given(rows=uneven)
def test_every_target_computes_with_the_same_rows(source, rows):
    original = SOURCES[source](rows)
    for target in TARGETS:
        route = explain(original, target)
        with bridge.track_copies() as copies:
            result = to(original, target)
        assert route.zero_copy == (not copies)
        if source.split()[0] == target:
            assert result is original
            result = to(original, target, copy=True)
        assert rows_of(result) == rows
        assert sums_of(result) == list(map(sum, rows))


def test_values_and_offsets_are_shared():
    original = SOURCES["torch"](ROWS)
    lists = to(original, "arrow", copy=False)
    back = to(lists, "torch", copy=False, share_readonly=True)
    assert back.values().data_ptr() == lists.values.buffers()[1].address == original.values().data_ptr()
    assert back.offsets().data_ptr() == original.offsets().data_ptr()
    assert to(lists, "torch").values().data_ptr() != original.values().data_ptr()  # Arrow's is read-only.


def test_a_result_mixes_with_tensorflows_own_ragged_tensors():
    own = tf.ragged.constant(ROWS, tf.float64)
    assert rows_of(to(pyarrow.array(ROWS), "tensorflow") - own) == [[0, 0], [], [0, 0, 0]]
    narrow = own.with_row_splits_dtype(tf.int32)
    assert to(narrow, "tensorflow", copy=True).row_splits.dtype == tf.int32
    assert to(to(narrow, "arrow"), "tensorflow", copy=False).row_splits.dtype == tf.int32


def test_a_slice_shares_its_values():
    lists = pyarrow.array([[9.0], *ROWS])
    assert (
        to(lists[1:], "torch", share_readonly=True).values().data_ptr()
        == lists.values.buffers()[1].address + 8
    )
    with pytest.raises(bridge.CopyRequiredError, match="start at zero"):
        to(lists[1:], "torch", share_readonly=True, copy=False)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="it cannot pad a jagged tensor")
def test_padding_is_as_long_as_the_longest_row():
    assert torch.nested.to_padded_tensor(to(pyarrow.array(ROWS), "torch"), 0.0).shape == (3, 3)


@pytest.mark.parametrize("rows", [[], [[], []], [[1.0], [2.0]]])
def test_no_rows_no_values_and_even_rows(rows):
    for target in ("arrow", "torch"):
        assert rows_of(to(SOURCES["tensorflow"](rows), target)) == rows
    assert rows_of(to(SOURCES["torch"](rows), "tensorflow")) == rows


def test_dense_axes():
    values = numpy.arange(30.0).reshape(5, 2, 3)
    rows = [values[:2].tolist(), [], values[2:].tolist()]
    lists = to(jagged(values, [0, 2, 2, 5]), "arrow", copy=False)
    assert lists.type == pyarrow.large_list(pyarrow.list_(pyarrow.list_(pyarrow.float64(), 3), 2))
    assert rows_of(lists) == rows
    assert to(lists, "tensorflow").shape.as_list() == [3, None, 2, 3]
    column = pandas.Series([values[:2], values[:0], values[2:]])
    for original in (lists, column, pyarrow.array(rows), pyarrow.chunked_array([rows[:1], rows[1:]])):
        assert rows_of(to(original, "torch")) == rows


def test_several_ragged_axes():
    rows = [[[1, 2], []], [[3], [4, 5, 6]]]
    fixed = pyarrow.array(rows, pyarrow.list_(pyarrow.list_(pyarrow.int64()), 2))
    for original in (pyarrow.array([[[9]], *rows])[1:], fixed, pandas.Series(rows), polars.Series(rows)):
        there = to(original, "tensorflow")
        assert rows_of(there) == rows_of(to(there, "arrow")) == rows
        with pytest.raises(LayoutError, match="only axis 1 can be ragged"):
            to(original, "torch")


def test_dtypes():
    assert rows_of(to(pyarrow.array([[True], [False, True]]), "torch")) == [[True], [False, True]]
    assert to(pandas.Series([[1, 2], []]), "torch").dtype == torch.int64
    assert rows_of(to(pandas.Series([[2**63 + 1, 2], []]), "arrow")) == [[2**63 + 1, 2], []]
    with pytest.raises(bridge.DTypeError, match="differ in dtype"):
        to(pandas.Series([numpy.array([2**62 + 1]), numpy.ones(2)]), "torch")
    cast = to(pyarrow.array(ROWS), "torch", dtype="bfloat16")
    assert (cast.dtype, rows_of(cast)) == (torch.bfloat16, ROWS)


@pytest.mark.parametrize("table", [pyarrow.table, pandas.DataFrame, polars.DataFrame])
def test_the_list_columns_of_a_table(table):
    frame = table({"ids": [[1, 2], [3]], "even": [[1.0, 2.0], [3.0, 4.0]], "words": [["a"], None]})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        columns = to(frame, "torch", dtype="float16")
    assert (columns["ids"].dtype, rows_of(columns["ids"])) == (torch.int64, [[1, 2], [3]])
    assert columns["even"].tolist() == [[1, 2], [3, 4]]
    assert type(columns["words"]) is type(frame["words"])
    with pytest.warns(UserWarning, match=r"\['ids'\].*numpy has no ragged"):
        assert type(to(frame, "numpy")["ids"]) is type(frame["ids"])
    assert explain(frame, "numpy").parts["['ids']"].action == "pass"
    with pytest.warns(UserWarning, match="nulls"):
        to(table({"ids": [[1, 2], None, [3]]}), "torch")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pyarrow.array([[1], None, [2, 3]]), r"Rows are missing.*1 of 3"),
        (lambda: polars.Series([[1], None, [2, 3]]), "Rows are missing"),
        (lambda: pandas.Series([None, [1], numpy.nan, [2, 3]]), r"Rows are missing.*2 of 4"),
        (lambda: pyarrow.array([[1], [2, None]]), "nulls"),
        (lambda: pandas.Series([[1], [2, None]]), "nulls"),
        (lambda: pandas.Series([[1], [2, 3], 4]), "both lists and other objects"),
        (lambda: from_buffers([0, 3, 1, 3], [1.0, 2.0, 3.0]), "offsets go backwards, from 3 to 1"),
        (lambda: from_buffers([0, 1, 9], [1.0, 2.0, 3.0]), "from 0 to 9, which is out of range"),
        (lambda: from_buffers([-1, 0, 3], [1.0, 2.0, 3.0]), "from -1 to 3, which is out of range"),
        (lambda: jagged([1.0, 2.0], [0, 2, 1, 2]), "offsets go backwards"),
        (lambda: jagged([1.0, 2.0], [0, 1, 5]), "out of range"),
        (lambda: jagged([[1.0], [2.0], [3.0]], [0, 1, 3]).transpose(1, 2), "must be axis 1"),
        (lambda: torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(2, 1)]), "axis 1 alone"),
    ],
)
def test_faulty_lists_never_reach_the_target(make, message):
    with pytest.raises(LayoutError, match=message):
        to(make(), "tensorflow")


def test_faulty_row_splits_never_reach_the_target():
    with pytest.raises(LayoutError, match="out of range"):
        to(tf.RaggedTensor.from_row_splits([1.0], [0, 1, 7], validate=False), "torch")


@pytest.mark.parametrize("target", ["numpy", "jax", "scipy"])
def test_a_target_with_no_ragged_tensors_says_so(target):
    with pytest.raises(LayoutError, match=f"{target} has no ragged tensors"):
        to(pyarrow.array(ROWS), target)


@pytest.mark.parametrize("rows", [ROWS, [[1.0], [2.0]]])
def test_an_awkward_array_stays_constant(rows):
    original = awkward(rows)
    result = to(original, "torch")
    (result.values() if result.is_nested else result).zero_()
    assert original.to_list() == rows


def test_what_is_particular_to_awkward():
    import awkward

    original = awkward.Array(ROWS)
    shared = to(original, "torch", copy=False, share_readonly=True)
    assert shared.values().data_ptr() == original.layout.content.data.ctypes.data
    assert explain(original[[2, 0]], "torch", copy=False, share_readonly=True).action == "refuse"
    assert rows_of(to(awkward.Array([None, [1], [2, 3]])[1:], "torch")) == [[1], [2, 3]]
    assert to(awkward.to_regular([[[1, 2]], []], axis=2), "tensorflow").shape.as_list() == [2, None, 2]
    for rows, message in ([[[1], None], "Rows are missing"], [[[1], [2, None]], "nulls"]):
        with pytest.raises(LayoutError, match=message):
            to(awkward.Array(rows), "torch")
    for rows in ([["a"], ["b", "cd"]], [[{"x": 1}], []]):
        original = awkward.Array(rows)
        assert to([original], "torch")[0] is original
