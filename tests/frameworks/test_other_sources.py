import array_api_strict
import mlx.core as mx
import numpy
import pandas
import PIL.Image
import polars
import pytest
import tvm_ffi
from support.memory import Counted, address

import bridge
from bridge import CopyRequiredError, DTypeError, LayoutError, explain, to, view

pytestmark = pytest.mark.usefixtures("no_leaks")


@pytest.mark.parametrize(
    "hold",
    [
        lambda values: pandas.Series(values, copy=False),
        lambda values: pandas.Index(values, copy=False),
        lambda values: pandas.Series(to(values, "arrow"), dtype="double[pyarrow]"),
        lambda values: pandas.Series(values, copy=False).array,
        polars.Series,
        array_api_strict.asarray,
        tvm_ffi.from_dlpack,
    ],
)
def test_sources_without_an_adapter_share(hold):
    values = numpy.array([1.0, numpy.nan, 3.0])
    converted = to(hold(values), "numpy", copy=False)
    assert (address(converted), converted.shape, converted.dtype) == (address(values), (3,), values.dtype)


def test_tvm_ffi_takes_our_tensors():
    counted = Counted()
    tensor = counted.tensor()
    taken = tvm_ffi.from_dlpack(tensor)
    assert view(taken).data_ptr == tensor.data_ptr
    del tensor, taken
    assert len(counted.calls) == 1


def test_a_polars_array_column():
    column = polars.Series([[1, 2], [3, 4], [5, 6]], dtype=polars.Array(polars.Int32, 2))
    assert to(column[1:], "torch").tolist() == [[3, 4], [5, 6]]


@pytest.mark.parametrize("column", [pandas.Series([1, None], dtype="Int64"), polars.Series([1, None])])
def test_missing_values_do_not_become_nans(column):
    with pytest.raises(LayoutError, match="nulls"):
        to(column, "numpy")


@pytest.mark.parametrize(
    "source",
    [
        pandas.Series(["a"]),
        pandas.Index(["a"]),
        pandas.Categorical(["a"]),
        pandas.DataFrame({"a": [1, "x"]}),
        polars.Series(["a"]),
        pandas.DataFrame({"a": [1]}),
        polars.DataFrame({"a": [1]}),
    ],
)
def test_strings_and_tables_are_refused_alone_and_pass_through_containers(source):
    with pytest.raises(DTypeError):
        view(source)
    assert to([source], "numpy")[0] is source


@pytest.mark.parametrize("mode", ["RGB", "L", "F", "I;16", "I;16B", "1"])
def test_an_image_is_copied_and_says_so(mode):
    image = PIL.Image.new(mode, (3, 2), 1)
    converted = to(image, "numpy")
    assert numpy.array_equal(converted, numpy.asarray(image))
    assert to(image, "torch").double().sum() == 6
    assert explain(image, "numpy").action == "copy"
    assert "read-only" not in explain(image, "torch").reason  # Its snapshot is not copied a second time.
    with pytest.raises(CopyRequiredError):
        to(image, "numpy", copy=False)


def test_dtype_objects():
    kinds = (mx.bfloat16, polars.Float32, pandas.Int16Dtype(), array_api_strict.uint8)
    assert [bridge.dtype(kind).name for kind in kinds] == ["bfloat16", "float32", "int16", "uint8"]


def test_a_strided_nullable_column_is_shared():
    values = numpy.arange(10)
    column = pandas.Series(pandas.arrays.IntegerArray(values, numpy.zeros(10, bool)), copy=False)[::2]
    converted = to(column, "numpy", copy=False)
    assert (address(converted), converted.tolist()) == (address(values), [0, 2, 4, 6, 8])


@pytest.mark.parametrize("make_row", [numpy.array, list, mx.array])
def test_a_column_of_arrays_is_one_tensor(make_row):
    rows = [[0.5, 1.0, 2.0], [3.0, 4.0, 5.0]]
    frame = pandas.DataFrame({"embedding": [make_row(row) for row in rows], "words": [["a"], ["b"]]})
    with bridge.track_copies() as copies:
        columns = to(frame, "numpy")
    assert (columns["embedding"].tolist(), columns["words"].tolist(), len(copies)) == (
        rows,
        [["a"], ["b"]],
        1,
    )
    assert to(frame["embedding"][::-1], "torch", dtype="float16").tolist() == rows[::-1]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([None, numpy.ones(2)], "None"),
        ([numpy.ones(2), numpy.ones(2, "i8")], "float64, int64"),
        ([numpy.ones(2), numpy.ma.ones(2)], "masked"),
        ([numpy.ones((1, 2)), numpy.ones((2, 1))], "differ"),
    ],
)
def test_a_column_of_unlike_arrays_is_named(cells, cause):
    frame = pandas.DataFrame({"x": pandas.Series(cells, dtype=object)})
    with pytest.raises(bridge.BridgeError, match=cause):
        view(frame["x"])
    with pytest.warns(UserWarning, match=r"\['x'\]"):
        assert isinstance(to(frame, "numpy")["x"], pandas.Series)


@pytest.mark.parametrize("rows", [[[2**63 + 1, 2], [3, 4]], [[2**63 + 1], [3]], [[2**60, 2], [0.5, 4]]])
def test_a_column_of_lists_keeps_its_large_integers(rows):
    assert to(pandas.Series(rows), "numpy").tolist() == rows


@pytest.mark.parametrize("rows", [[[2**60 + 1], [0.5]], [[2**60 + 1, 0.5], []], [[2**63 + 1], [-1]]])
def test_a_column_of_lists_that_no_dtype_holds_is_refused(rows):
    with pytest.raises(DTypeError, match=f"No dtype holds both {rows[0][0]}"):
        to(pandas.Series(rows), "torch")


@pytest.mark.filterwarnings("error")
def test_nested_lists_as_pandas_reads_them_from_parquet():
    rows = [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    frame = polars.DataFrame({"patches": rows, "words": [[], ["a"]]}).to_pandas()
    assert to(frame, "numpy")["patches"].tolist() == rows


@pytest.mark.parametrize("index", [pandas.RangeIndex(3), pandas.Index([0, 1, 2])])
def test_an_index_stays_constant(index):
    to(index, "torch").add_(1)
    assert index.to_numpy().tolist() == [0, 1, 2]
    assert not to(index, "numpy", copy=False).flags.writeable


def test_a_sparse_column_is_refused_by_name():
    assert "sparse" in explain(pandas.Series([0, 1.0], dtype="Sparse[float]"), "numpy").reason
