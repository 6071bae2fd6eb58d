"""Every source against every target, on matrices that are unsorted, repeated, empty or have empty rows."""

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sparse_kinds import SOURCES, TARGETS, Entries, check_computes_as, format_of, parts_of

import bridge
from bridge._convert.composites.scans import scan_compressed

SHAPE = (4, 6)  # One shape and few counts, since JAX compiles for each.
FORMATS = {
    "scipy": {"bsc": "bsr", "dok": "coo", "lil": "csr", "dia": "csr"},
    "torch": {"dok": "coo", "lil": "csr", "dia": "csr"},
    "jax": {"csc": "coo", "bsr": "csr", "bsc": "csr", "dok": "coo", "lil": "csr", "dia": "csr"},
    "tensorflow": dict.fromkeys(["csr", "csc", "bsr", "bsc", "dok", "lil", "dia"], "coo"),
}
FORMATS["numpy"] = FORMATS["scipy"]


def random_entries(rng, count, index_type, *, canonical):
    places = rng.choice(SHAPE[0] * SHAPE[1], count, replace=not canonical)
    if canonical:
        places.sort()
    elif count:
        places[-1] = places[0]
    rows, columns = (axis.astype(index_type) for axis in numpy.unravel_index(places, SHAPE))
    return Entries(SHAPE, rows, columns, rng.integers(1, 9, count).astype("float32"))


def samples():
    rng = numpy.random.default_rng(0)
    for count, canonical in [(0, True), (3, True), (3, False), (8, True), (8, False)]:
        for index_type in ("int32", "int64"):
            yield random_entries(rng, count, index_type, canonical=canonical)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_the_result_computes_the_dense_value_and_the_source_is_untouched(source, target):
    name = source.split()
    for entries in samples():
        original = SOURCES[source](entries)
        before = [part.copy() for part in parts_of(original)]
        route = bridge.explain(original, target)
        with bridge.track_copies() as copies:
            result = bridge.to(original, target)
        if name[0] == target.replace("numpy", "scipy") and "matrix" not in name:
            assert result is original and route.zero_copy
            continue
        format = name[1] if name[0] == "pydata" else format_of(original)
        assert format_of(result) == FORMATS[target].get(format, format)
        assert route.zero_copy == (not copies)
        if format not in ("dok", "lil", "dia"):  # Their new arrays are aligned only by chance.
            assert route.nbytes_copied == sum(copy.nbytes_copied for copy in copies)
        check_computes_as(result, entries.dense(), target)
        for part, saved in zip(parts_of(original), before, strict=True):
            numpy.testing.assert_array_equal(part, saved)


@pytest.mark.parametrize("target", ["scipy", "torch", "jax", "tensorflow"])
@pytest.mark.parametrize("source", [name for name in SOURCES if "pydata" not in name])
def test_copy_true_shares_nothing_and_copy_false_shares_all_or_raises(source, target):
    for canonical in (True, False):
        entries = random_entries(numpy.random.default_rng(1), 8, "int32", canonical=canonical)
        original = SOURCES[source](entries)

        def shared(result, original=original):
            ours = parts_of(original)
            return [any(numpy.shares_memory(part, each) for each in ours) for part in parts_of(result)]

        assert not any(shared(bridge.to(original, target, copy=True)))
        if bridge.explain(original, target, copy=False).action == "refuse":
            with pytest.raises(bridge.CopyRequiredError):
                bridge.to(original, target, copy=False)
        elif (result := bridge.to(original, target, copy=False)) is not original:
            assert all(shared(result))


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.sampled_from(["int32", "int64"]), st.sampled_from([0, 1, 7, 3000]))
def test_the_scan_finds_one_fault_anywhere(seed, index_type, rows):
    rng = numpy.random.default_rng(seed)
    extent = 9
    row, indices = (rng.random((rows, extent)) < rng.choice([0.1, 0.6, 1])).nonzero()
    indices, offsets = indices.astype(index_type), numpy.searchsorted(row, numpy.arange(rows + 1))
    if len(indices) and rng.random() < 0.8:
        limits = numpy.iinfo(index_type)
        # The scan works in blocks of 4096.
        at = rng.choice([rng.integers(len(indices)), 0, len(indices) - 1, 4096, 4097]) % len(indices)
        indices[at] = rng.choice([-1, extent, limits.min, limits.max, *range(extent)])
    in_range = bool(((indices >= 0) & (indices < extent)).all())
    ascends = in_range and bool((numpy.diff(row * extent + indices) > 0).all())
    found = scan_compressed(offsets.view("u8")[None], indices.view(f"u{indices.itemsize}")[None], extent)
    assert found == (in_range, ascends)
