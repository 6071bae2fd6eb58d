"""Compares what bridge reads with what a format's own library gives."""

import warnings

import numpy

import bridge


def loaded(path, warns=(), **options):
    """The weights as NumPy arrays. The warnings must hold each phrase of `warns`, or else not come."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        weights = bridge.load(path, **options)
    said = " ".join(str(warning.message) for warning in caught)
    assert bool(said) == bool(warns), said
    assert all(phrase in said for phrase in warns), said
    return bridge.to(weights, "numpy")


def assert_same_bits(ours, theirs):
    assert ours.keys() == theirs.keys(), ours.keys() ^ theirs.keys()
    for name, expected in theirs.items():
        found, expected = ours[name], numpy.asarray(expected)
        if expected.dtype.kind in "OSU":
            assert found.tolist() == expected.tolist(), name
            continue
        if expected.dtype.byteorder == ">":
            expected = expected.astype(expected.dtype.newbyteorder("<"))
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
        assert found.tobytes() == expected.tobytes(), name
