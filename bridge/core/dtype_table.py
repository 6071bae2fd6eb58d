"""The one table behind every dtype mapping."""

# name (NumPy's or ml_dtypes' too), DLPack code and bits, TensorFlow's enum and its number,
# buffer format, Arrow format
ROWS: tuple[tuple[str, int, int, str, int, str, str], ...] = (
    ("bool", 6, 8, "DT_BOOL", 10, "?", "b"),
    ("int8", 0, 8, "DT_INT8", 6, "b", "c"),
    ("int16", 0, 16, "DT_INT16", 5, "h", "s"),
    ("int32", 0, 32, "DT_INT32", 3, "i", "i"),
    ("int64", 0, 64, "DT_INT64", 9, "q", "l"),
    ("uint8", 1, 8, "DT_UINT8", 4, "B", "C"),
    ("uint16", 1, 16, "DT_UINT16", 17, "H", "S"),
    ("uint32", 1, 32, "DT_UINT32", 22, "I", "I"),
    ("uint64", 1, 64, "DT_UINT64", 23, "Q", "L"),
    ("float16", 2, 16, "DT_HALF", 19, "e", "e"),
    ("float32", 2, 32, "DT_FLOAT", 1, "f", "f"),
    ("float64", 2, 64, "DT_DOUBLE", 2, "d", "g"),
    ("complex64", 5, 64, "DT_COMPLEX64", 8, "Zf", ""),
    ("complex128", 5, 128, "DT_COMPLEX128", 18, "Zd", ""),
    ("bfloat16", 4, 16, "DT_BFLOAT16", 14, "", ""),
    ("complex32", 5, 32, "", 0, "", ""),
    ("bcomplex32", 18, 32, "", 0, "", ""),
    ("float8_e3m4", 7, 8, "", 0, "", ""),
    ("float8_e4m3", 8, 8, "", 0, "", ""),
    ("float8_e4m3b11fnuz", 9, 8, "DT_FLOAT8_E4M3B11FNUZ", 27, "", ""),
    ("float8_e4m3fn", 10, 8, "DT_FLOAT8_E4M3FN", 25, "", ""),
    ("float8_e4m3fnuz", 11, 8, "DT_FLOAT8_E4M3FNUZ", 26, "", ""),
    ("float8_e5m2", 12, 8, "DT_FLOAT8_E5M2", 24, "", ""),
    ("float8_e5m2fnuz", 13, 8, "DT_FLOAT8_E5M2FNUZ", 28, "", ""),
    ("float8_e8m0fnu", 14, 8, "", 0, "", ""),
    ("float6_e2m3fn", 15, 6, "", 0, "", ""),
    ("float6_e3m2fn", 16, 6, "", 0, "", ""),
    ("float4_e2m1fn", 17, 4, "DT_FLOAT4_E2M1FN", 33, "", ""),
    ("int4", 0, 4, "DT_INT4", 29, "", ""),
    ("uint4", 1, 4, "DT_UINT4", 30, "", ""),
    ("int2", 0, 2, "DT_INT2", 31, "", ""),
    ("uint2", 1, 2, "DT_UINT2", 32, "", ""),
    ("int1", 0, 1, "", 0, "", ""),
    ("uint1", 1, 1, "", 0, "", ""),
    ("qint8", 0, 8, "DT_QINT8", 11, "", ""),
    ("qint16", 0, 16, "DT_QINT16", 15, "", ""),
    ("qint32", 0, 32, "DT_QINT32", 13, "", ""),
    ("quint8", 1, 8, "DT_QUINT8", 12, "", ""),
    ("quint16", 1, 16, "DT_QUINT16", 16, "", ""),
)

# TensorFlow's types with no DLPack form: name, enum, number.
OPAQUE_ROWS = (("string", "DT_STRING", 7), ("resource", "DT_RESOURCE", 20), ("variant", "DT_VARIANT", 21))
TENSORFLOW_ALIASES = {"float": "float32", "double": "float64", "half": "float16"}
REF_OFFSET = 100

# How a type outside the table is named, by DLPack code, before its width.
FAMILIES = {
    0: "int",
    1: "uint",
    2: "float",
    3: "handle",
    4: "bfloat",
    5: "complex",
    6: "bool",
    18: "bcomplex",
}

# The types that NumPy itself has.
STANDARD = tuple(row[0] for row in ROWS if row[5])
FLOAT8 = tuple(row[0] for row in ROWS if row[0].startswith("float8"))
