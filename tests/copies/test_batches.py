"""Batches of copies, file ranges and parts: what `to`, `load` and `save` are built on."""

import os
import signal
import zlib

import ml_dtypes
import numpy
import pytest
from support.layouts import random_bits

import bridge
from bridge.core.batch import Copy, plan_copy, run_copies
from bridge.core.copies import copied
from bridge.core.parts import parts_of, place_for, sliced
from bridge.core.pending import file_range, pending_chunks, pending_ndarray
from bridge.core.tensor import pending_copy

START = 13


class File:
    def __init__(self, path, data):
        path.write_bytes(bytes(START) + data)
        self.name, self.descriptor = str(path), os.open(path, os.O_RDONLY)
        self.checks, self.changed = 0, False

    def fileno(self):
        return self.descriptor

    def check_unchanged(self):
        self.checks += 1
        if self.changed:
            raise bridge.FormatError("It has changed.")


@pytest.fixture
def write(tmp_path):
    files = []

    def write(data):
        files.append(File(tmp_path / f"{len(files)}.bin", bytes(data)))
        return files[-1]

    yield write
    for file in files:
        os.close(file.descriptor)
        os.unlink(file.name)


def stored(write, array, *, checksum=None):
    """The file range of a dense array, whose axes may be in any order."""
    data = array.ravel("K").tobytes()
    order = "big" if array.dtype.byteorder == ">" else "little"
    strides = [stride // array.itemsize for stride in array.strides]
    check = None if checksum is None else (zlib.crc32, zlib.crc32(data, 7) + (checksum == "wrong"), 7)
    dtype = array.dtype.newbyteorder("=")
    return file_range(write(data), START, dtype, array.shape, strides, order, check, "w")


def same(tensor, expected):
    result = numpy.asarray(tensor)
    expected = expected.astype(expected.dtype.newbyteorder("="))
    return (result.shape, result.dtype, result.tobytes()) == (
        expected.shape,
        expected.dtype,
        expected.tobytes(),
    )


def random_index(rng, shape):
    index = []
    for extent in shape:
        if rng.random() < 0.1:
            index.append(None)
        start, stop = (None if rng.random() < 0.6 else int(rng.integers(-extent, extent + 2)) for _ in "ab")
        step = int(rng.choice([1, 1, 1, -1, 2, -3, 50]))
        index.append(int(rng.integers(-extent, extent)) if rng.random() < 0.15 else slice(start, stop, step))
    return (*index[: rng.integers(len(index) + 1)], ...) if rng.random() < 0.2 else (*index, ...)


def in_chunks(array, made=None):
    def make(chunk):
        if made is not None:
            made.append(len(chunk))
        return bridge.view(chunk).copy()

    chunks = [
        pending_copy(array.dtype, chunk.shape, "test", lambda chunk=chunk: make(chunk))
        for chunk in numpy.array_split(array, 5)
    ]
    return pending_chunks(chunks, array.shape, array.dtype, "test")


SOURCES = {
    "memory": lambda write, array: bridge.view(array),
    "file": stored,
    "checked file": lambda write, array: stored(write, array, checksum="right"),
    "big-endian file": lambda write, array: stored(
        write, array.astype(array.dtype.newbyteorder(">")), checksum="right"
    ),
    "ndarray": lambda write, array: pending_ndarray(
        array.astype(array.dtype.newbyteorder(">")), array.dtype, "test"
    ),
    "chunks": lambda write, array: in_chunks(array),
    "made": lambda write, array: pending_copy(array.dtype, array.shape, "test", bridge.view(array).copy),
}
CASTS = [("f4", "f4"), ("f4", "f8"), ("u1", "u1"), ("i2", "i8"), ("c8", "c16"), ("c8", "c8"), ("i8", "i4")]


@pytest.mark.parametrize("kind", SOURCES)
def test_any_slice_of_any_source_in_one_batch(kind, rng, write):
    copies, expected = [], []
    for shape in [(7,), (300_000,), (3, 90_000), (40_000, 9), (500, 600), (9, 40, 30, 20), (37, 5000)]:
        for source_type, wanted in rng.permutation(CASTS)[:3].tolist():
            array = rng.integers(0, 200, shape).astype(source_type).transpose(rng.permutation(len(shape)))
            source = SOURCES[kind](write, array)
            for index in [..., *(random_index(rng, array.shape) for _ in range(6))]:
                copies.append(plan_copy(sliced(source, index), numpy.dtype(wanted), "cpu"))
                expected.append(array[index].astype(wanted))
    run_copies(copies)
    assert all(same(copy.destination, array) for copy, array in zip(copies, expected, strict=True))


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("wanted", ["int16", "float64", "int4_packed"])
@pytest.mark.parametrize("transposed", [False, True])
def test_parts_stream_through_one_buffer(kind, wanted, transposed, rng, write):
    array = rng.integers(-8, 8, (7, 33, 101)).astype("int16")
    array = array.T if transposed else array
    buffer, streamed = bridge.empty(1000, "uint8"), b""
    for part in parts_of(SOURCES[kind](write, array), 1000, wanted):
        place = place_for(part, wanted, buffer)
        run_copies([Copy(part, place)])
        streamed += bytes(buffer)[: place.nbytes]
    values = array.ravel()
    if wanted == "int4_packed":
        nibbles = numpy.append(values & 15, 0).astype("uint8")
        assert streamed == (nibbles[::2] | nibbles[1::2] << 4).tobytes()
    else:
        assert streamed == values.astype(wanted).tobytes()


def test_packed_values_in_a_file(rng, write):
    values = rng.integers(0, 16, 35 * 33 + 1).astype("uint8")
    data = (values[::2] | values[1::2] << 4).tobytes()
    source = file_range(write(data), START, "uint4_packed", (35, 33), checksum=(zlib.crc32, zlib.crc32(data)))
    values = values[:-1].reshape(35, 33)
    for index in [..., 1, 2, (slice(2, None), slice(None, None, -2)), *(random_index(rng, (35, 33)),)]:
        assert same(copied(sliced(source, index), "uint8"), values[index])
        assert same(copied(copied(sliced(source, index)), "float32"), values[index].astype("float32"))


def test_a_scalar_and_an_empty_range(write):
    assert same(copied(stored(write, numpy.array(3.5, ">f8"))), numpy.array(3.5))
    assert copied(file_range(write(b""), 99, "float32", (0, 4))).shape == (0, 4)


def test_only_the_chunks_of_a_slice_are_made():
    made, array = [], numpy.arange(500.0).reshape(50, 10)
    assert same(copied(sliced(in_chunks(array, made), slice(18, 22))), array[18:22])
    assert made == [10, 10]


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's count of bytes read")
@pytest.mark.parametrize("index", [slice(100, 103), (slice(None), slice(5, 9)), (slice(None, None, 100), 7)])
def test_a_slice_reads_little(index, write):
    def bytes_read():
        with open("/proc/self/io") as counts:
            return int(counts.readline().split()[1])

    array = numpy.arange(256 * 4096, dtype="float32").reshape(256, 4096)
    source = sliced(stored(write, array, checksum="right"), index)
    before = bytes_read()
    result = copied(source)
    assert bytes_read() - before < array[index].nbytes + 1000
    assert same(result, array[index])


@pytest.mark.parametrize("layout", ["C", "F", "big-endian"])
@pytest.mark.parametrize("wanted", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("in_parts", [False, True])
def test_a_wrong_checksum_is_found_on_every_route(layout, wanted, in_parts, write):
    array = numpy.ones((1100, 1000), ">f4" if layout == "big-endian" else "f4", "F" if layout == "F" else "C")
    source = stored(write, array, checksum="wrong")
    for _ in range(2):
        with pytest.raises(bridge.FormatError, match=r"0.bin': tensor 'w': .* checksum"):
            [copied(part, wanted) for part in (parts_of(source, 1 << 20) if in_parts else [source])]


def test_checked_parts_must_be_read_in_order(write):
    parts = list(parts_of(stored(write, numpy.ones(100), checksum="right"), 400))
    with pytest.raises(RuntimeError, match="in order"):
        copied(parts[1])


@pytest.mark.parametrize("wanted", ["float32", "float64", "complex64"])
def test_a_short_file_blames_its_copy(wanted, write):
    file = write(bytes(4000))
    copies = [plan_copy(file_range(file, START, "float32", n), wanted, "cpu") for n in (1000, 1001, 5)]
    with pytest.raises(bridge.FormatError, match="ends before"):
        run_copies(copies)
    assert [copy.failed for copy in copies] == [False, True, False]
    file.changed = True
    with pytest.raises(bridge.FormatError, match="has changed"):
        run_copies(copies)


def test_a_file_is_checked_once_after_a_batch(write):
    file = write(bytes(64))
    copies = [plan_copy(file_range(file, START + n, "uint8", 8), "uint8", "cpu") for n in range(9)]
    run_copies(copies)
    assert file.checks == 1
    file.changed = True
    with pytest.raises(bridge.FormatError, match="has changed"):
        run_copies(copies)


def test_a_failed_read_is_an_os_error(write):
    file = write(bytes(8))
    os.close(file.descriptor)
    file.descriptor = os.open(file.name, os.O_WRONLY)
    with pytest.raises(OSError, match=r"Bad file descriptor.*0\.bin"):
        copied(file_range(file, 0, "uint8", 8))


@pytest.mark.parametrize("kind", SOURCES)
def test_a_value_that_does_not_fit_blames_its_copy(kind, write):
    arrays = [numpy.arange(50_000) for _ in range(30)]
    arrays[17][-2] = 2**40
    copies = [plan_copy(SOURCES[kind](write, array), "int32", "cpu") for array in arrays]
    with pytest.raises(bridge.DTypeError, match=f"the value {2**40} is outside"):
        run_copies(copies)
    assert [n for n, copy in enumerate(copies) if copy.failed] == [17]


@pytest.mark.parametrize(
    ("source_type", "wanted", "largest", "too_large"),
    [
        ("f8", "f4", numpy.nextafter(2.0**128 - 2.0**103, 0), 2.0**128 - 2.0**103),
        ("c16", "c8", 3e38j, 4e38j),
        ("c16", "c8", 3e38, complex(4e38, numpy.inf)),
        ("f4", "f2", 65519, 65520),
        ("f8", ml_dtypes.bfloat16, 3e38, 4e38),
    ],
)
def test_keep_finite_refuses_only_what_would_become_infinite(source_type, wanted, largest, too_large):
    def cast(array, keep_finite):
        copy = plan_copy(bridge.view(array), numpy.dtype(wanted), "cpu", keep_finite=keep_finite)
        run_copies([copy])
        return numpy.asarray(copy.destination)

    array = numpy.array([largest, -largest, numpy.inf, -numpy.inf, numpy.nan, 0] * 20, source_type)
    assert cast(array, True).tobytes() == array.astype(wanted).tobytes()
    for value in (too_large, -too_large):
        array[41] = value
        assert numpy.isinf(cast(array, False)[41])
        with pytest.raises(bridge.DTypeError, match="too large"):
            cast(array, True)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_a_signal_ends_a_long_batch(rng):
    class InterruptError(BaseException):
        pass

    def interrupt(*_):
        raise InterruptError

    source, last = bridge.view(random_bits(rng, (1000, 1000), "int32").T), bridge.zeros((1000, 1000), "int32")
    copies = [Copy(source, source.copy())] * 20_000 + [Copy(source, last)]
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(InterruptError):
            run_copies(copies)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert not numpy.asarray(last).any()


def test_a_copy_and_a_place_are_checked():
    source = bridge.zeros((2, 3), "float32")
    with pytest.raises(bridge.LayoutError, match="into shape"):
        Copy(source, bridge.empty(5, "float32"))
    with pytest.raises(bridge.LayoutError, match="C order"):
        Copy(source, bridge.view(numpy.zeros((3, 2), "float32").T))
    with pytest.raises(bridge.DTypeError, match="fractions"):
        Copy(source, bridge.empty(6, "int32"))
    with pytest.raises(bridge.LayoutError, match="do not fit"):
        place_for(source, "float32", bridge.empty(24, "uint8"), 1)


@pytest.mark.parametrize("index", [2, (0, -4), (0, 0, 0), (..., ...), [0], True, "a", numpy.array([0])])
def test_a_bad_index_is_an_index_error(index):
    with pytest.raises(IndexError):
        sliced(bridge.zeros((2, 3), "float32"), index)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_sources_are_stacked(kind, axis, rng, write):
    arrays = [rng.integers(0, 99, (11, 6)).astype(dtype) for dtype in ("i2", "f4", "u4")]
    sources = [SOURCES[kind](write, array) for array in arrays]

    assert same(bridge.stack(sources, axis=axis, dtype="float32"), numpy.stack(arrays, axis, dtype="f4"))


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's list of mappings")
def test_each_result_of_a_file_frees_its_own_memory(write):
    def is_mapped(address):
        with open("/proc/self/maps") as mappings:
            spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in mappings]
        return any(start <= address < end for start, end in spans)

    array = numpy.arange(50_001, dtype="int32")
    source = stored(write, array)
    copies = [plan_copy(source, "int32", "cpu") for _ in range(3)]
    run_copies(copies)
    results = [copy.destination for copy in copies]
    del copies
    address = results[1].data_ptr
    assert is_mapped(address)
    del results[1]
    assert not is_mapped(address)
    assert all(same(result, array) for result in results)
