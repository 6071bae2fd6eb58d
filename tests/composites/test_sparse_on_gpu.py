"""Sparse tensors between CuPy and PyTorch on a real device."""

import numpy
import pytest
import scipy.sparse
import torch

import bridge

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_the_values_are_shared_and_each_side_computes(format):
    dense = numpy.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0]], "float32")
    probe = numpy.arange(8, dtype="float32").reshape(4, 2)
    in_cupy = bridge.to(scipy.sparse.csr_array(dense).asformat(format), "cupy")
    in_torch = bridge.to(in_cupy, "torch")
    back = bridge.to(in_torch, "cupy")
    assert back.data.data.ptr == in_torch.values().data_ptr() == in_cupy.data.data.ptr
    for sparse, target in ((in_torch, "torch"), (back, "cupy")):
        product = sparse @ bridge.to(probe, target, device="cuda")
        numpy.testing.assert_array_equal(bridge.to(product, "numpy"), dense @ probe)
