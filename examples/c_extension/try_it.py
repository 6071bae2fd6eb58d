"""Calls the extension, once it is installed, and checks its answer."""

import cumulative
import numpy

import bridge

values = numpy.arange(6, dtype="float32").reshape(2, 3)
sums = cumulative.cumsum(values.T)
print(sums)
assert numpy.array_equal(bridge.to(sums, "numpy", copy=False), values.T.cumsum(axis=-1))
