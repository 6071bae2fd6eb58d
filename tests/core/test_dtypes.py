import ctypes
import pickle

import ml_dtypes
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bridge
from bridge import DataType, DTypeError, dtype

# TensorFlow's enum: name, number, DLPack code and bits.
NUMERIC = """
    FLOAT 1 2 32, DOUBLE 2 2 64, INT32 3 0 32, UINT8 4 1 8, INT16 5 0 16, INT8 6 0 8, COMPLEX64 8 5 64,
    INT64 9 0 64, BOOL 10 6 8, QINT8 11 0 8, QUINT8 12 1 8, QINT32 13 0 32, BFLOAT16 14 4 16, QINT16 15 0 16,
    QUINT16 16 1 16, UINT16 17 1 16, COMPLEX128 18 5 128, HALF 19 2 16, UINT32 22 1 32, UINT64 23 1 64,
    FLOAT8_E5M2 24 12 8, FLOAT8_E4M3FN 25 10 8, FLOAT8_E4M3FNUZ 26 11 8, FLOAT8_E4M3B11FNUZ 27 9 8,
    FLOAT8_E5M2FNUZ 28 13 8, INT4 29 0 4, UINT4 30 1 4, INT2 31 0 2, UINT2 32 1 2, FLOAT4_E2M1FN 33 17 4
"""


@pytest.mark.parametrize("row", [row.strip() for row in NUMERIC.split(",")])
def test_each_enum_maps_to_dlpack_and_back(row):
    name, *numbers = row.split()
    number, code, bits = map(int, numbers)
    member = DataType[f"DT_{name}"]
    element = member.dl
    assert (member, DataType[f"DT_{name}_REF"]) == (number, number + 100)
    assert (element.code, element.bits, element.lanes) == (code, bits, 1)
    assert (element.padded, element.quantized) == (bits < 8, name.startswith("Q"))
    assert element.tf is member
    assert dtype(member) == dtype(element.name) == DataType(number + 100).dl == element
    assert dtype((code, bits, 1)).tf is DataType[f"DT_{name.removeprefix('Q')}"]
    assert DataType.parse(element.name) is DataType.parse(member.name) is member


def test_the_enum_is_complete():
    assert sorted(DataType) == [*range(34), *range(101, 134)]


@pytest.mark.parametrize("name", ["DT_STRING", "DT_RESOURCE", "DT_VARIANT", "DT_INVALID", "DT_STRING_REF"])
def test_types_without_a_dlpack_form_are_named(name):
    for ask in (lambda: DataType[name].dl, lambda: dtype(DataType[name]), lambda: dtype(name)):
        with pytest.raises(DTypeError, match=name):
            ask()


def test_only_parse_takes_tensorflow_aliases():
    assert [DataType.parse(text) for text in ("float", "double", "half", "float_ref")] == [1, 2, 19, 101]
    for ambiguous in ("float", "int", "double", float, int, 1, 2.0, numpy.int32(3)):
        with pytest.raises(DTypeError, match="ambiguous"):
            dtype(ambiguous)
    with pytest.raises(DTypeError, match="DT_FLAOT"):
        DataType.parse("DT_FLAOT")


def test_sub_byte_names_are_padded_and_triples_packed():
    assert dtype("int4").padded
    assert not dtype((0, 4, 1)).padded
    assert dtype("int4") != dtype((0, 4, 1))
    assert [bridge.zeros(6, spec).nbytes for spec in ("int4", (0, 4, 1), (0, 2, 1))] == [6, 3, 2]


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (numpy.float32, "float32"),
        (numpy.dtype("int64"), "int64"),
        (numpy.longlong, "int64"),
        (numpy.bool_, "bool"),
        (bool, "bool"),
        (ctypes.c_uint16, "uint16"),
        (ml_dtypes.bfloat16, "bfloat16"),
        (numpy.dtype(ml_dtypes.float8_e4m3fn), "float8_e4m3fn"),
        (ml_dtypes.int4, "int4"),
        ((2, 32, 4), "float32_x4"),
    ],
)
def test_dtype_objects(spec, name):
    assert dtype(spec).name == name


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("flaot32", "flaot32"),
        (None, "NoneType"),
        ((2, 32), "three integers"),
        ((99, 32, 1), "code 99"),
        ((2, 0, 1), "bits"),
        ((2, 32, 0), "lanes"),
        ((10, 16, 1), "bits"),
        (numpy.dtype("f4").newbyteorder(), "byte order"),
        (numpy.dtype("M8[s]"), "datetime64"),
        (numpy.dtype("U3"), "Strings"),
        (numpy.floating, "concrete"),
        (numpy.zeros(2), "ndarray"),
    ],
)
def test_bad_dtypes_name_the_cause(spec, cause):
    with pytest.raises(DTypeError, match=cause):
        dtype(spec)


@given(st.sampled_from([0, 1, 2, 3, 4, 5, 6, 18]), st.integers(1, 255), st.integers(1, 65535))
def test_any_triple_survives_its_name_a_pickle_and_a_capsule(code, bits, lanes):
    element = dtype((code, bits, lanes))
    assert (element.code, element.bits, element.lanes) == (code, bits, lanes)
    assert dtype(element.name) == pickle.loads(pickle.dumps(element)) == element
    assert bridge.from_dlpack(bridge.empty(1, element).__dlpack__(max_version=(1, 1))).dtype == element


def test_dtype_has_no_constructor():
    with pytest.raises(TypeError, match="no constructor"):
        bridge.DType()


def test_errors_have_the_promised_bases():
    assert {BufferError, ValueError, bridge.BridgeError} <= set(bridge.CopyRequiredError.__mro__)
    assert {BufferError, TypeError, bridge.BridgeError} <= set(DTypeError.__mro__)
    assert pickle.loads(pickle.dumps(DTypeError("why"))).args == ("why",)
