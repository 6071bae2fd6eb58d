"""`stack` reads a table's plain numbers all at once, and must give what its columns give one by one."""

import numpy
import pandas
import polars
import pyarrow
import pytest

import bridge
from bridge import _frameworks


@pytest.fixture(params=["pandas", "pandas, public", "polars", "pyarrow"])
def table_of(request, monkeypatch):
    name, _, route = request.param.partition(", ")
    monkeypatch.setattr(_frameworks, "use_private_calls", route != "public")
    return {"pandas": pandas.DataFrame, "polars": polars.DataFrame, "pyarrow": pyarrow.table}[name]


def stacked(table, **options):
    return numpy.asarray(bridge.stack(table, **options))


@pytest.mark.parametrize("dtypes", [["f8"] * 5, ["i8", "f8", "u1", "f8", "bool", "i8", "f4", "u4"], ["i2"]])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("rows", [slice(None), slice(3, 40), slice(0)])
def test_columns_keep_their_order_and_values(table_of, dtypes, axis, rows):
    rng = numpy.random.default_rng(0)
    columns = {f"c{9 - at}": rng.integers(0, 200, 70).astype(dtype) for at, dtype in enumerate(dtypes)}
    expected = numpy.stack([column[rows] for column in columns.values()], axis)
    result = stacked(table_of(columns)[rows], axis=axis, dtype="float32")
    assert (result.dtype, result.shape, result.tolist()) == ("float32", expected.shape, expected.tolist())


def test_the_result_is_a_copy_in_the_columns_own_dtype(table_of):
    table = table_of({"a": [2**60 + 1, 2], "b": [3, 4]})
    stacked(table)[:] = 0
    assert stacked(table).tolist() == [[2**60 + 1, 2], [3, 4]]


def test_nans_are_values(table_of):
    assert numpy.isnan(stacked(table_of({"a": numpy.array([1, numpy.nan])}))).tolist() == [[False, True]]


@pytest.mark.parametrize(
    ("bad", "options"),
    [
        ([1, 2**40], {"dtype": "int32"}),
        ([0.5, 1.5], {}),
        (["a", "b"], {}),
        (numpy.array([1, 2], "datetime64[ms]"), {"dtype": "int64"}),
    ],
)
def test_an_error_names_its_column(table_of, bad, options):
    with pytest.raises(bridge.DTypeError, match=r"tensors\['bad'\]"):
        bridge.stack(table_of({"good": [1, 2], "bad": bad}), axis=1, **options)


def test_frames_of_pandas():
    frame = pandas.DataFrame(numpy.arange(12.0).reshape(3, 4), columns=list("abcd"), index=[7, 5, 6])
    edited = frame.assign(b=pandas.array([1, 2, 3], "Int64"), e=numpy.array([4, 5, 6], ">i4"))
    for table in (frame, frame[["d", "a", "c"]], frame.iloc[::-1, ::-2], frame.T, edited):
        assert stacked(table, axis=1, dtype="float64").tolist() == table.to_numpy("float64").tolist()
    with pytest.raises(bridge.LayoutError, match="more than one column named 'a'"):
        bridge.stack(frame[["a", "a"]])


def test_frames_of_polars():
    frame = polars.DataFrame({"a": [1, 2], "b": [3, 4]})
    assert stacked(polars.concat([frame, frame[1:]], rechunk=False)).tolist() == [[1, 2, 2], [3, 4, 4]]
    for bad in ([1, None], polars.Series(["x", "y"], dtype=polars.Categorical)):
        with pytest.raises(bridge.BridgeError, match=r"tensors\['b'\]"):
            bridge.stack(frame.with_columns(polars.Series("b", bad)), dtype="float32")
