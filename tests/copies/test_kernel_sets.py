"""Every set of kernels against NumPy, bit for bit, with a guard page at each end of source and result."""

import math

import numpy
import pytest
from casting import ENGINE_CASTS, FLOATS, cast, fitted, hard_values
from kernel_sets import ARRAY, DONE, MISFIT, NAMES, NO_KERNEL, PACK, STACK, UNPACK, Driver, start
from support.layouts import awkward_view, random_bits, random_shape, random_view

pytestmark = pytest.mark.slow

WIDTHS = ["u1", "u1", "u2", "u4", "u8", "V16", "V3", "V12", "V40"]
ROUNDS_ONCE = cast(numpy.array(1 + 2.0**-8 + 2.0**-40), FLOATS[3]) != 1


@pytest.fixture(scope="module", params=NAMES)
def driver(request, tmp_path_factory):
    with start(request.param, tmp_path_factory.getbasetemp()) as process:
        started = Driver(process)
        assert started.name == request.param
        yield started
    assert process.returncode == 0


def check_copy(driver, array):
    expected = array.astype(array.dtype.newbyteorder("="), order="C")
    assert driver.check(ARRAY, [array], expected) == DONE


def check_cast(driver, array, wanted):
    if (array.dtype.newbyteorder("="), wanted) == (FLOATS[0], FLOATS[3]) and not ROUNDS_ONCE:
        return  # This release of ml_dtypes is left to make that cast itself.
    is_left_to_numpy = driver.name == "plain" and "float16" in (array.dtype.name, wanted.name)
    assert driver.check(ARRAY, [array], cast(array, wanted)) == (NO_KERNEL if is_left_to_numpy else DONE)


def test_random_layouts(driver, rng):
    for _ in range(800):
        shape = random_shape(rng, 2 ** rng.uniform(0, 16))
        check_copy(driver, awkward_view(rng, shape, rng.choice(WIDTHS)))


def test_layouts_large_enough_for_threads(driver, rng):
    for _ in range(20):
        dtype = numpy.dtype(rng.choice(WIDTHS))
        check_copy(driver, random_view(rng, random_shape(rng, 700_000 // dtype.itemsize), dtype, (1, 1, -1)))


@pytest.mark.parametrize("dtype", ["u1", "u2", "V3", "u4", "u8"])
def test_transposes_at_the_edges_of_vectors_and_tiles(driver, rng, dtype):
    side = 16 // numpy.dtype(dtype).itemsize
    extents = [count * side + extra for count in (1, 2, 4, 24) for extra in (-1, 0, 1)]
    for rows in extents:
        for columns in extents:
            check_copy(driver, numpy.rot90(random_bits(rng, (rows, columns), dtype), rng.choice([1, 3])))


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
def test_transposes_with_a_side_shorter_than_a_vector(driver, rng, dtype):
    for short in range(2, 16 // numpy.dtype(dtype).itemsize):
        for long in (short + 1, 16, 24, 63, 64, 65, 700):
            matrices = random_bits(rng, (3, long, short), dtype)
            check_copy(driver, matrices[..., ::-1].transpose(0, 2, 1))
            check_copy(driver, matrices.reshape(3, short, long).transpose(0, 2, 1))


@pytest.mark.parametrize("dtype", ["u1", "V3", "u4"])
def test_transposes_whose_rows_collide_in_the_cache(driver, rng, dtype):
    for shape in [(4096, 20), (4096, 95), (1024, 384)]:
        check_copy(driver, random_bits(rng, shape, dtype).T)


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
def test_what_is_done_to_images(driver, rng, dtype, channels):
    for width in (5, 16, 67, 301):
        image = random_bits(rng, (16000 // width, width, channels), dtype)
        planes = random_bits(rng, (channels, 16000 // width, width), dtype)
        for view in (image, image[..., ::-1], image[..., :-1], image[1:, 2:-1], planes.transpose(1, 2, 0)):
            for turned in (view, view[:, ::-1], view[::2, ::2], numpy.rot90(view), view.transpose(2, 0, 1)):
                check_copy(driver, turned)


def test_rows_with_unmapped_pages_between_them(driver, rng):
    for width in (15, 18, 48, 66, 300):
        rows = numpy.zeros((16000 // width, 2 * 4096), "u1")[:, :width]
        rows[...] = random_bits(rng, rows.shape, "u1")
        pixels = rows.reshape(len(rows), -1, 3)
        for view in (rows, rows.T, rows[:, ::-1], rows[:, ::2], pixels[..., ::-1], pixels.transpose(2, 0, 1)):
            check_copy(driver, view)


def test_empty_scalar_and_highest_rank(driver, rng):
    check_copy(driver, numpy.zeros((3, 0, 5), "u4").T)
    check_copy(driver, numpy.array(7, "u8"))
    check_copy(driver, random_bits(rng, (2,) * 14 + (1,) * 50, "u1").transpose(rng.permutation(64)))


def test_byte_swaps(driver, rng):
    for _ in range(150):
        dtype = numpy.dtype(rng.choice(["u2", "u4", "u8"])).newbyteorder()
        check_copy(driver, awkward_view(rng, random_shape(rng, 2 ** rng.uniform(0, 14)), dtype))


@pytest.mark.parametrize(("source", "wanted"), ENGINE_CASTS, ids=str)
def test_casts(driver, rng, source, wanted):
    values = hard_values(rng, source, wanted)
    check_cast(driver, values, wanted)
    for count in (1, 7, 9, 33, 257):
        check_cast(driver, values[-count:], wanted)
    for _ in range(10):
        stored = source.newbyteorder() if source.kind in "iuf" and rng.random() < 0.3 else source
        view = random_view(rng, random_shape(rng, 2 ** rng.uniform(3, 15)), stored)
        check_cast(driver, fitted(view, wanted), wanted)


@pytest.mark.parametrize(
    ("source", "wanted", "value"),
    [("i8", "i4", 2**31), ("i8", "i4", -(2**31) - 1), ("i8", "i4", -(2**63)), ("u8", "u4", 2**32)],
)
def test_one_integer_that_does_not_fit_is_noticed(driver, rng, source, wanted, value):
    for size in (1, 5, 40, 3000, 120_000):
        view = random_view(rng, random_shape(rng, size), source, (1, -1))
        view[...] = numpy.iinfo(wanted).max
        view.flat[::2] = numpy.iinfo(wanted).min
        check_cast(driver, view, numpy.dtype(wanted))
        view.flat[rng.integers(view.size)] = value
        assert driver.check(ARRAY, [view], cast(view, wanted)) == MISFIT
        assert driver.check(
            STACK, [view] * 2, cast(numpy.stack([view] * 2, -1), wanted), axis_or_bits=view.ndim
        )


def test_stacks(driver, rng):
    for size in [*(2 ** rng.uniform(0, 15, 80)), *[300_000] * 6]:
        count = int(rng.choice([1, 2, 3, 17, 70]))
        shape = random_shape(rng, max(1, size / count), most_axes=4)
        mixed = rng.random() < 0.4
        dtypes = rng.choice(["u1", ">i2", "i8", "f4", "f8"], count) if mixed else [rng.choice(WIDTHS)] * count
        arrays = [awkward_view(rng, shape, dtype) for dtype in dtypes]
        axis = int(rng.integers(len(shape) + 1))
        expected = numpy.stack([cast(array, "f4") if mixed else array for array in arrays], axis)
        assert driver.check(STACK, arrays, expected, axis_or_bits=axis) == DONE


@pytest.mark.parametrize("bits", range(1, 8))
def test_packing_and_unpacking(driver, rng, bits):
    for size in (*range(1, 20), 100, 1000, 200_000):
        padded = awkward_view(rng, random_shape(rng, size), "u1")
        each_bit = numpy.unpackbits(padded.reshape(-1, 1), axis=1, count=bits, bitorder="little")
        packed = numpy.packbits(each_bit, bitorder="little")
        options = {"axis_or_bits": bits, "values": math.prod(padded.shape)}
        assert driver.check(PACK, [padded], packed, **options) == DONE
        for stored in (packed, numpy.repeat(packed, 2)[::2]):
            assert driver.check(UNPACK, [stored], padded & (2**bits - 1), **options) == DONE
