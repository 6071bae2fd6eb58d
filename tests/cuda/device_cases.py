"""Copies on a device beside NumPy's, for the stand-in and for real hardware."""

import itertools
import platform

import ml_dtypes
import numpy
from support.layouts import awkward_view, random_bits, random_shape

INTEGERS = [numpy.dtype(name) for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
FLOATS = [numpy.dtype(name) for name in ("f2", ml_dtypes.bfloat16, "f4", "f8")]
CASTS = [
    *itertools.permutations(INTEGERS, 2),
    *itertools.product(INTEGERS, FLOATS),
    *itertools.permutations(FLOATS, 2),
    *itertools.permutations(map(numpy.dtype, ["c8", "c16"])),
]
# A source's dtype and its result's.
LAYOUT_TYPES = [
    *((name, name) for name in ("uint8", "int16", "float32", "int64", "complex128")),
    ("uint8", "float32"),
    ("int32", "float16"),
    ("int16", "int64"),
]


def cast(array, dtype):
    with numpy.errstate(all="ignore"):
        return array.astype(dtype, order="C")


def hard_values(source, wanted):
    """Those that fit, of every value of a narrow type, or of those beside the ties and limits of a cast."""
    rng = numpy.random.default_rng(0)
    if source.kind == "c":
        return hard_values(numpy.dtype(f"f{source.itemsize // 2}"), wanted)[:20000].view(source)
    bits = numpy.dtype(f"u{source.itemsize}")
    if source.kind == "b":
        return numpy.array([False, True, True])
    if source.itemsize <= 2:
        values = numpy.arange(256**source.itemsize).astype(bits).view(source)
    elif source.kind == "f":
        narrow = wanted if wanted.itemsize == 2 else FLOATS[0]
        exact = cast(numpy.arange(2**16).astype("u2").view(narrow), "f8")
        with numpy.errstate(all="ignore"):
            marks = cast(numpy.concatenate([(exact[1:] + exact[:-1]) / 2, exact, [65520.0]]), source).view(
                bits
            )
        values = numpy.concatenate([random_bits(rng, [2**15], bits), marks - 1, marks, marks + 1]).view(
            source
        )
    else:
        shifts = rng.integers(0, 8 * source.itemsize, 2**13).astype(source)
        powers = [2**high + 2**low for high in range(8 * source.itemsize) for low in range(high)]
        marks = numpy.array([0, *powers, *(2**high for high in range(8 * source.itemsize))], bits)
        marks = numpy.concatenate([marks - 1, marks, marks + 1])
        values = numpy.concatenate(
            [marks, 0 - marks, (random_bits(rng, [2**13], source) >> shifts).view(bits)]
        )
        values = values.view(source)
    if wanted in INTEGERS:
        lowest, highest = limits(wanted)
        return values[
            (max(lowest, limits(source)[0]) <= values) & (values <= min(highest, limits(source)[1]))
        ]
    if source.kind == "f" and platform.machine() != "x86_64":
        values[numpy.isnan(values)] = numpy.nan  # There NumPy's float16 casts make a signalling NaN quiet.
    return values


def limits(integer):
    return (0, 1) if integer.kind == "b" else (numpy.iinfo(integer).min, numpy.iinfo(integer).max)


def random_views(dtype, count, size):
    """Their strides are whole elements, as DLPack needs."""
    rng = numpy.random.default_rng(size)
    while count:
        view = awkward_view(rng, random_shape(rng, rng.integers(1, size)), dtype)
        if all(stride % view.itemsize == 0 for stride in view.strides):
            count -= 1
            yield view
