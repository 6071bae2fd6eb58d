from pathlib import Path

import ml_dtypes
import numpy
import pytest
from files.graphs.wire.protos import field, varint
from files.parsers.builders import Checkpoint, as_lists, entry, header, slice_key, slice_list, table

import bridge
from bridge.core.dtype_table import ROWS

GRID = numpy.arange(12, dtype="float32").reshape(4, 3)
WORDS = numpy.array([[b"", b"\xff\0"], [b"cat" * 100, b"dog"]], object)
ALL = (0, -1)


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "ckpt"


def shard_of(prefix, number=0, count=1):
    return Path(f"{prefix}.data-{number:05}-of-{count:05}")


@pytest.mark.parametrize("snappy", [False, True])
@pytest.mark.parametrize("byte_order", "<>")
def test_every_dtype_in_several_shards_and_blocks(prefix, byte_order, snappy):
    checkpoint, expected = Checkpoint(3, byte_order), {"words": WORDS}
    for number, row in enumerate(row for row in ROWS if row.tf_enum):
        name = row.name.removeprefix("q")
        values = numpy.array([[1, 0, 1 + 2j if "complex" in name else 1]]).astype(
            getattr(ml_dtypes, name, name)
        )
        checkpoint.add(row.name, values, number % 3, row.name)
        expected[row.name] = values
    loaded = bridge.load(checkpoint.add("words", WORDS).write(prefix, snappy=snappy))
    assert as_lists(loaded) == as_lists(expected)
    assert all(value.dtype.name == name for name, value in loaded.items() if name != "words")


def test_mapped_tensors_are_copy_on_write_views(prefix):
    loaded = bridge.load(Checkpoint().add("a", GRID).add("b", GRID).write(prefix), mmap=True)
    assert loaded["b"].data_ptr - loaded["a"].data_ptr == GRID.nbytes
    numpy.asarray(loaded["a"])[:] = 7
    assert as_lists(loaded) == {"a": [[7] * 3] * 4, "b": GRID.tolist()}
    assert shard_of(prefix).read_bytes() == GRID.tobytes() * 2


def test_names_lose_their_suffix_unless_they_would_clash(prefix):
    checkpoint = Checkpoint().add("_CHECKPOINTABLE_OBJECT_GRAPH", WORDS)
    for name in ("a/.ATTRIBUTES/VARIABLE_VALUE", "é", "é/.ATTRIBUTES/VARIABLE_VALUE", "c/.ATTRIBUTES/JSON"):
        checkpoint.add(name, GRID)
    names = ["a", "c/.ATTRIBUTES/JSON", "é", "é/.ATTRIBUTES/VARIABLE_VALUE"]
    assert list(bridge.load(checkpoint.write(prefix))) == names


def test_a_shard_of_empty_tensors_is_an_empty_file(prefix):
    assert bridge.load(Checkpoint().add("none", GRID[:0]).write(prefix))["none"].shape == (0, 3)


def test_the_spare_bits_of_a_narrow_type_are_cleared(prefix):
    checkpoint = Checkpoint().add("a", numpy.array([0xFF, 0x07], "uint8"), dtype="int4")
    assert numpy.asarray(bridge.load(checkpoint.write(prefix))["a"]).tobytes() == b"\x0f\x07"


def test_what_is_not_numbers_or_strings_is_left_out_by_name(prefix):
    checkpoint = Checkpoint().add("a", GRID).add("iterator", GRID, dtype="variant").add("new", GRID, dtype=77)
    with pytest.warns(UserWarning, match="Left out") as caught:
        assert list(bridge.load(checkpoint.write(prefix))) == ["a"]
    first, second = (str(warning.message) for warning in caught)
    assert ("'iterator' (DT_VARIANT)" in first, "'new' (unknown dtype 77)" in second) == (True, True)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(
    ("array", "slices", "shards"),
    [
        (GRID, [[(0, 1), ALL], [(1, 3), (0, 3)]], None),
        (GRID, [[(1, 3), ALL], [(0, 1), ALL]], None),
        (GRID, [[(0, 1), ALL], [(1, 3), ALL]], [0, 1]),
        (GRID, [[ALL, (0, 1)], [(0, 2), (1, 2)], [(2, 2), (1, 2)], [(2, 0), ALL]], None),
        (WORDS, [[(0, 1), ALL], [(1, 1), ALL]], None),
    ],
)
def test_a_partitioned_variable_comes_whole(prefix, array, slices, shards, byte_order):
    checkpoint = Checkpoint(2, byte_order).add_slices("w", array, *slices, shards=shards)
    assert as_lists(bridge.load(checkpoint.write(prefix))) == {"w": array.tolist()}


@pytest.mark.parametrize(
    ("slices", "listed", "cause"),
    [
        ([[(0, 2), ALL]], None, "hold 6 elements"),
        ([[(0, 2), ALL], [(1, 2), ALL]], None, "slices overlap"),
        ([[(0, 2), ALL], [(3, 2), ALL]], None, "does not fit"),
        ([[(0, 2), ALL]], [[(0, 2), ALL], [(2, 2), ALL]], "is missing"),
        ([[(0, 2), ALL]], [[(0, 2), ALL], [(0, 2), ALL]], "listed twice"),
        ([[(0, 4), ALL]], [[(0, 4)]], "has 1 axes"),
    ],
)
def test_slices_that_are_not_the_whole_leave_the_other_variables(prefix, slices, listed, cause):
    checkpoint = Checkpoint().add("a", GRID).add_slices("w", GRID, *slices)
    checkpoint.entries[b"w"] = entry("float32", GRID.shape) + slice_list(*(listed or slices))
    with pytest.warns(UserWarning, match=f"cannot be read: 'w' .*{cause}"):
        assert as_lists(bridge.load(checkpoint.write(prefix))) == {"a": GRID.tolist()}


def test_a_small_file_cannot_claim_a_huge_partitioned_variable(prefix):
    checkpoint = Checkpoint()
    checkpoint.entries[slice_key("w", [ALL])] = entry("float32", [2**50])
    checkpoint.entries[b"w"] = entry("float32", [2**50]) + slice_list([ALL])
    with pytest.warns(UserWarning, match="'w' .*0 bytes"):
        assert bridge.load(checkpoint.write(prefix), verify=False) == {}


@pytest.mark.parametrize("array", [GRID, WORDS], ids=["numbers", "strings"])
def test_every_flipped_bit_in_a_shard_is_found(prefix, refused, array):
    checkpoint = Checkpoint().add("w", array)
    checkpoint.write(prefix)
    for position in range(0, len(checkpoint.shards[0]), 1 + 4 * (array is WORDS)):
        damaged = bytearray(checkpoint.shards[0])
        damaged[position] ^= 1 << position % 8
        shard_of(prefix).write_bytes(damaged)
        refused(prefix, "tensor 'w': .*(checksum|strings)", shard_of(prefix))


def test_without_verify_the_checksums_are_not_compared(prefix):
    Checkpoint().add("w", GRID).write(prefix)
    shard_of(prefix).write_bytes((-GRID).tobytes())
    assert as_lists(bridge.load(prefix, verify=False)) == {"w": (-GRID).tolist()}


def test_damage_to_the_index_is_found(prefix, refused):
    index = Path(f"{Checkpoint().add('w', GRID).write(prefix)}.index")
    whole = index.read_bytes()
    index.write_bytes(whole.replace(b"w", b"x", 1))
    refused(prefix, "block at byte 0 does not match its checksum", index)
    for length in range(1, len(whole)):
        index.write_bytes(whole[:length])
        refused(prefix, "truncated", index)


@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "shard .* is missing"),
        (b"", "truncated.* end of the file at 0"),
        (bytes(47), "truncated.* 'b' ends at byte 48"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 48\n", "Git LFS pointer"),
    ],
)
def test_a_bad_shard_is_named(prefix, refused, contents, cause, verify):
    Checkpoint(2).add("a", GRID).add("b", GRID, 1).write(prefix)
    shard = shard_of(prefix, 1, 2)
    shard.unlink() if contents is None else shard.write_bytes(contents)
    refused(prefix, cause, shard, verify=verify)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (b"b", entry("float32", [2], 44, 8), "'b' overlap those of 'a'"),
        (b"b", entry("float32", [2], 2**62, 2**62), "past the end"),
        (b"b", entry("float32", [2], -8, 8), "negative"),
        (b"b", entry("float32", [-2], 48, 8), "negative extent"),
        (b"b", entry("float32", [3], 48, 8), "8 bytes do not hold"),
        (b"b", entry("float32", [1], 48, 8), "has 8 bytes, but shape"),
        (b"b", entry("float32", [2**40, 2**40], 48, 8), "overflows"),
        (b"b", entry("string", [2**50], 48, 8), "does not hold the 1125899906842624 strings"),
        (b"b", entry("float32", [1] * 65, 48, 4), "more than 64 axes"),
        (b"b", entry("float32", [2], 48, 8, shard=1), "shard 1, but there are 1"),
        (b"b", entry("float32", [2], 48, 8)[:-1], "truncated or corrupt"),
        (b"b", b"", "no dtype"),
        (b"\xff", entry("float32", [2], 48, 8), "not UTF-8"),
        (b"b" * 4097, entry("float32", [2], 48, 8), "limit is 4096"),
        (b"", header(min_consumer=2), "bundle version 2"),
        (b"", field(1, field(1, "w")), "version 1 checkpoint"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_entry_is_named(prefix, refused, key, value, cause):
    checkpoint = Checkpoint().add("a", GRID).add("b", GRID)
    checkpoint.entries[key] = value
    refused(checkpoint.write(prefix), cause, verify=False)


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        (table([]), "no header"),
        (table([(b"", header()), (b"b", entry(1, [0])), (b"a", entry(1, [0]))]), "out of order"),
        (table([(b"", header())], edit=lambda block: block[:-4] + b"\xff" * 4), "shorter than its list"),
        (table([(b"", header())], edit=lambda block: b"\x05" + block[1:]), "does not fit its block"),
        (table([(b"", header())], snappy=True, edit=lambda block: varint(2**31) + block), "could expand to"),
        (table([(b"", header())], snappy=True, edit=lambda block: block[:-1]), "does not decompress"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_named(tmp_path, refused, index, cause):
    (tmp_path / "ckpt.index").write_bytes(index)
    refused(tmp_path / "ckpt.index", cause)
