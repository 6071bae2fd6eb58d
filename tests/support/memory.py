"""Memory whose release is counted."""

import math

import numpy

import bridge


class Counted:
    """Wraps aligned memory, and records each call of its deallocator."""

    def __init__(self):
        self.calls = []

    def __call__(self, address, nbytes, arg):
        self.calls.append((address, nbytes, arg))

    def tensor(self, shape=(2, 3), dtype="float32", **options):
        backing = numpy.asarray(bridge.zeros(16 * math.prod(shape), "uint8"))
        return bridge.wrap(backing, dtype, shape, deallocator=self, **options)


def address(array):
    return array.__array_interface__["data"][0]


def aligned(values, offset=0):
    """A writable C-order copy that starts `offset` bytes past a multiple of 64."""
    raw = numpy.empty(values.nbytes + 64 + offset, "u1")
    start = -address(raw) % 64 + offset
    array = numpy.ndarray(values.shape, values.dtype, raw, start)
    array[...] = values
    return array
