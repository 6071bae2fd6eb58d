"""Sharing, options, unusual shapes and refusals of sparse tensors."""

import gc
import runpy
import tracemalloc

import jax
import numpy
import pytest
import scipy.sparse
import tensorflow as tf
import torch
from jax.experimental.sparse import BCOO, BCSR
from sparse_kinds import SOURCES, Entries, check_computes_as, dense_of, parts_of
from support.process import ROOT

import bridge
from bridge import DTypeError, LayoutError, explain, to

enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
TARGETS = ("scipy", "torch", "jax", "tensorflow")
DENSE = numpy.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0], [0, 5, 0, 0]], "float32")
ENTRIES = Entries(DENSE.shape, *(axis.astype("int32") for axis in DENSE.nonzero()), DENSE[DENSE != 0])
SCIPY_HAS_MANY_AXES = numpy.lib.NumpyVersion(scipy.__version__) >= "1.15.0"


def addresses(sparse):
    return [part.ctypes.data for part in parts_of(sparse)]


def repeated(values):
    """One place that holds all these values."""
    zeros = numpy.zeros(len(values), "int64")
    return scipy.sparse.coo_array((values, (zeros, zeros)), shape=(1, 1))


@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize("format", ["csr", "csc", "bsr"])
def test_scipy_to_torch_and_back_shares_every_part(format, index_type):
    original = scipy.sparse.bsr_array(DENSE, blocksize=(2, 2)).asformat(format)
    original.sum_duplicates()
    original.indices, original.indptr = (
        original.indices.astype(index_type),
        original.indptr.astype(index_type),
    )
    there = to(original, "torch", copy=False)
    back = to(there, "scipy", copy=False)
    assert addresses(original) == addresses(there) == addresses(back)
    original.data *= 2
    numpy.testing.assert_array_equal(there.to_dense(), DENSE * 2)


@pytest.mark.parametrize("target", ["jax", "tensorflow"])
def test_the_values_stay_shared_when_only_the_indices_change(target):
    original = scipy.sparse.csr_array(DENSE)
    original.data = to(original.data, "numpy", copy=True)  # Aligned.
    assert addresses(to(original, target))[0] == addresses(original)[0]


@pytest.mark.parametrize("target", ["torch", "jax", "tensorflow"])
def test_blocks_that_are_not_square(target):
    check_computes_as(to(scipy.sparse.bsr_array(DENSE, blocksize=(4, 2)), target), DENSE, target)


def test_the_parts_live_as_long_as_the_result():
    gc.collect()
    before = bridge.live_count()
    result = to(scipy.sparse.csr_array(DENSE), "torch")
    gc.collect()
    assert bridge.live_count() == before + 3
    numpy.testing.assert_array_equal(result.to_dense(), DENSE)
    del result
    assert bridge.live_count() == before


@pytest.mark.parametrize("target", ["torch", "jax", "tensorflow"])
def test_scipy_may_sort_its_own_matrix_afterwards(target):
    values = to(numpy.array([1, 2, 3], "float32"), "numpy", copy=True)
    original = scipy.sparse.csr_array((values, [2, 0, 1], [0, 3]), shape=(1, 3))
    result = to(original, target)
    original.max()
    assert original.data.tolist() == [2, 3, 1]
    assert dense_of(result).tolist() == [[2, 3, 1]]


def test_a_stale_claim_of_order_is_not_believed():
    original = scipy.sparse.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    original.has_canonical_format = True
    assert to(original, "torch").values().tolist() == [2, 4]
    claimed = BCOO(
        (numpy.ones(2), numpy.array([[1], [0]])), shape=(2,), indices_sorted=True, unique_indices=True
    )
    assert not to(claimed, "torch").is_coalesced()


def test_the_memory_of_jax_stays_constant():
    original = SOURCES["jax csr"](ENTRIES)
    to(original, "torch").values().mul_(0)
    with pytest.raises(ValueError, match="read-only"):
        to(original, "scipy").data[0] = 0
    numpy.testing.assert_array_equal(dense_of(original), DENSE)
    assert addresses(to(original, "torch", share_readonly=True)) == addresses(original)


@pytest.mark.parametrize("target", ["torch", "jax", "tensorflow"])
def test_the_identity_of_a_million_rows_never_becomes_dense(target):
    identity = scipy.sparse.eye_array(10**6, dtype="float32", format="csr")
    tracemalloc.start()
    back = to(to(identity, target), "scipy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert (back != identity).nnz == 0


def test_a_result_works_under_each_compiler():
    original, probe = scipy.sparse.csr_array(DENSE), numpy.ones((4, 1), "float32")
    product = tf.function(tf.sparse.sparse_dense_matmul)(to(original, "tensorflow"), probe)
    numpy.testing.assert_array_equal(product, DENSE @ probe)
    numpy.testing.assert_array_equal(jax.jit(lambda x: to(original, "jax") @ x)(probe), DENSE @ probe)
    compiled = torch.compile(lambda x: (to(original, "torch") @ x) + 1, backend="eager")
    numpy.testing.assert_array_equal(compiled(torch.tensor(probe)), DENSE @ probe + 1)
    copied = torch.compile(lambda x: x + to(original, "scipy", copy=True).nnz, backend="eager")
    assert copied(torch.ones(1)).item() == 6


def test_a_traced_source_is_refused():
    with pytest.raises(LayoutError, match="tracer"):
        jax.jit(lambda sparse: to(sparse, "torch"))(SOURCES["jax coo"](ENTRIES))
    with pytest.raises(LayoutError, match="symbolic"):
        tf.function(lambda sparse: to(sparse, "torch"), autograph=False)(SOURCES["tensorflow coo"](ENTRIES))


def many_axes():
    """By name: a sparse tensor and its dense value. JAX's are written out, to save compiling."""
    dense = numpy.zeros((2, 4, 4, 3), "float32")
    dense[0, 1, 2], dense[0, 3, 0], dense[1, 0, 0], dense[1, 2, 3] = numpy.arange(1, 13).reshape(4, 3)
    whole, batches, hybrid = map(torch.tensor, (dense, dense[..., 0], dense[0]))
    vector = numpy.array([0, 2, 0], "float32")
    others = {
        "torch vector": torch.tensor(vector).to_sparse(),
        "torch coo of 4": whole.to_sparse(),
        "torch coo with dense axes": whole.to_sparse(2),
        "torch batched csr": batches.to_sparse_csr(),
        "torch batched csc": batches.to_sparse_csc(),
        "torch batched bsr": batches.to_sparse_bsr((2, 2)),
        "torch csr with a dense axis": hybrid.to_sparse_csr(dense_dim=1),
        "torch bsc with a dense axis": hybrid.to_sparse_bsc((2, 2), dense_dim=1),
        "torch batched csr with a dense axis": whole.to_sparse_csr(dense_dim=1),
        "tensorflow of 4": tf.sparse.from_dense(dense),
        "scipy vector": scipy.sparse.coo_array(vector),
        "scipy with no rows": scipy.sparse.csr_array((0, 3), dtype="float32"),
        "scipy with no columns": scipy.sparse.csr_array((3, 0), dtype="float32"),
    }
    if SCIPY_HAS_MANY_AXES:
        others["scipy compressed vector"] = scipy.sparse.csr_array(vector)
        others["scipy of 4"] = scipy.sparse.coo_array(dense)

    def in_jax(kind, expected, values, *indices):
        parts = [numpy.array(values, "float32"), *(numpy.array(each, "int32") for each in indices)]
        return kind(tuple(map(jax.device_put, parts)), shape=numpy.shape(expected)), expected

    return {
        **{name: (sparse, dense_of(sparse)) for name, sparse in others.items()},
        "jax batched coo with a dense axis": in_jax(
            BCOO, [[[0, 0], [1, 2]], [[0, 0], [0, 0]]], [[[1, 2]], [[9, 9]]], [[[1]], [[2]]]
        ),
        "jax batched and padded csr": in_jax(
            BCSR, [[[0, 1]], [[2, 3]]], [[1, 0], [2, 3]], [[1, 2], [0, 1]], [[0, 1], [0, 2]]
        ),
        "jax with one pattern": in_jax(BCOO, [[0, 1], [0, 2]], [[1], [2]], [[[1]]]),
        "jax with one value": in_jax(BCOO, [[1, 0], [0, 1]], [[1]], [[[0]], [[1]]]),
        "jax with no sparse axis": in_jax(BCOO, [4, 6], [[1, 2], [3, 4]], [[], []]),
    }


def test_vectors_batches_and_dense_axes_reach_every_target():
    for name, (original, dense) in many_axes().items():
        for target in TARGETS:
            if target == "scipy" and numpy.ndim(dense) > 2 and not SCIPY_HAS_MANY_AXES:
                with pytest.raises(LayoutError, match=f"{numpy.ndim(dense)} dimensions"):
                    to(original, target)
                continue
            result = to(original, target, copy=True)
            found = dense_of(to(result, "torch") if target == "jax" else result)
            numpy.testing.assert_array_equal(found, dense, f"{name} to {target}")


def test_batches_stay_batches_where_both_sides_have_them():
    dense = numpy.stack([DENSE, DENSE.T])
    there = to(torch.tensor(dense).to_sparse_csr(), "jax")
    assert (type(there), there.n_batch) == (BCSR, 1)
    numpy.testing.assert_array_equal(jax.jit(jax.vmap(lambda each: each @ DENSE))(there), dense @ DENSE)
    assert to(there, "torch").crow_indices().shape == (2, 5)
    padded = BCOO((numpy.ones((2, 1), "float32"), numpy.array([[[0]], [[3]]], "int32")), shape=(2, 3))
    assert to(padded, "jax", dtype="float16").n_batch == 1


def test_more_columns_than_int32_counts():
    original = scipy.sparse.csr_array(([1.0, 2.0], [2**32 + 5, 1], [0, 2, 2]), shape=(2, 2**33))
    expected = [[0, 0], [1, 2**32 + 5]]
    assert to(original, "torch").to_sparse_coo().indices().tolist() == expected
    assert to(original, "tensorflow").indices.numpy().T.tolist() == expected
    with pytest.raises(LayoutError, match="jax_enable_x64"):
        to(original, "jax")
    with enable_x64(True):
        assert to(original, "jax").indices.tolist() == expected[1]
    narrow = torch.sparse_csr_tensor(
        *torch.tensor([[0, 2], [0, 1]], dtype=torch.int32), torch.ones(2), (1, 2**33), check_invariants=False
    )
    assert to(narrow, "scipy").indices.dtype == "int64"


@pytest.mark.parametrize("extent", [2**31, 2**40])
def test_sorting_does_not_overflow(extent):
    last = extent - 1
    original = scipy.sparse.coo_array(([1, 2, 4], ([last, 0, last], [last, 3, last])), shape=(extent,) * 2)
    result = to(original, "scipy", dtype="int8")
    assert (result.row.tolist(), result.col.tolist(), result.data.tolist()) == ([0, last], [3, last], [2, 5])
    if extent > 2**31:
        for target in ("torch", "tensorflow"):
            with pytest.raises(LayoutError, match=r"2\*\*63 elements"):
                to(original, target)


@pytest.mark.parametrize("target", TARGETS)
def test_dtype_casts_the_values_alone(target):
    original = SOURCES["torch csr"](ENTRIES._replace(values=ENTRIES.values.astype("int16")))
    result = to(original, target, dtype="float32")
    check_computes_as(result, DENSE, target)
    assert target == "tensorflow" or parts_of(result)[1].dtype == "int32"


def test_duplicates_are_summed_in_their_own_dtype_before_a_cast():
    assert to(repeated(numpy.array([True, True])), "torch", dtype="float32").to_dense().item() == 1
    assert to(repeated(numpy.array([100, 100], "int16")), "torch", dtype="float32").to_dense().item() == 200
    with pytest.raises(DTypeError, match="200"):
        to(repeated(numpy.array([100, 100], "int16")), "torch", dtype="int8")


def test_scipy_has_no_narrow_floats():
    original = torch.tensor(DENSE).bfloat16().to_sparse_csr()
    with pytest.raises(DTypeError, match="no sparse tensors of bfloat16"):
        to(original, "scipy")
    check_computes_as(to(original, "scipy", dtype="auto"), DENSE, "scipy")


def test_64_bits_are_narrowed_for_jax_with_a_check():
    result = to(scipy.sparse.csr_array(DENSE.astype("float64")), "jax")
    assert (result.dtype, result.indices.dtype) == ("float32", "int32")
    with pytest.raises(DTypeError, match="values"):
        to(repeated(numpy.array([2**40])), "jax")


def test_gradients_are_left_behind():
    original = torch.tensor(DENSE).to_sparse().requires_grad_()
    assert to(original, "torch") is original
    assert "gradients" in explain(original, "scipy").reason
    check_computes_as(to(original, "scipy"), DENSE, "scipy")


def test_in_a_container():
    graph, counts = scipy.sparse.csr_array(DENSE), scipy.sparse.coo_array(DENSE.astype("int32"))
    batch = {"graph": graph, "again": graph, "counts": counts, "jax": SOURCES["jax coo"](ENTRIES)}
    with bridge.track_copies() as copies:
        result = to(batch, "torch", dtype="float64")
    assert result["again"] is result["graph"]
    assert [each.dtype for each in result.values()] == [
        torch.float64,
        torch.float64,
        torch.int32,
        torch.float64,
    ]
    assert copies[0].reason == "At ['graph'].values: float32 is to be cast to float64"
    assert "At ['counts'].indices: torch keeps the indices of all axes in one matrix" in [
        c.reason for c in copies
    ]
    assert explain({"graph": graph}, "torch").parts["['graph']"].zero_copy
    assert to({"counts": counts}, "scipy", dtype="float64", device="cpu")["counts"] is counts


def test_explain_names_the_part_and_the_cause():
    route = explain(scipy.sparse.csr_array(([1.0, 2.0], [1, 0], [0, 2]), shape=(1, 2)), "torch")
    assert route.action == "copy" and "unsorted or repeated" in route.reason
    assert list(route.parts) == [".values", ".indices", ".offsets"]
    with pytest.raises(bridge.CopyRequiredError, match=r"indices.*one matrix"):
        to(scipy.sparse.coo_array(DENSE), "torch", copy=False)


def test_save_names_a_sparse_tensor_and_writes_nothing(tmp_path):
    with pytest.raises(bridge.LayoutError, match="'graph': The formats hold no sparse tensors"):
        bridge.save(tmp_path / "model.npz", {"graph": scipy.sparse.eye_array(3)})
    assert list(tmp_path.iterdir()) == []


def test_scipy_as_a_target():
    assert type(to(torch.ones(2), "scipy")) is numpy.ndarray
    original = torch.tensor(DENSE).to_sparse_csr()
    for target in (scipy, scipy.sparse, scipy.sparse.csr_array(DENSE)):
        assert type(to(original, target)) is scipy.sparse.csr_array


def spoiled(format, part, position, value):
    original = scipy.sparse.csr_array(DENSE).asformat(format)
    getattr(original, part)[position] = value
    return original


def shortened(part):
    original = scipy.sparse.csr_array(DENSE)
    setattr(original, part, getattr(original, part)[:-1])
    return original


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: spoiled("csr", "indices", 1, 4), "Index 4 is out of range for axis 1"),
        (lambda: spoiled("csc", "indices", 0, -1), "Index -1 is out of range for axis 0"),
        (lambda: spoiled("coo", "row", 4, 9), "Index 9 is out of range for axis 0"),
        (lambda: spoiled("csr", "indptr", 1, 3), "offsets go backwards, from 3 to 2"),
        (lambda: spoiled("csr", "indptr", 0, 1), "must start at 0"),
        (lambda: spoiled("csr", "indptr", 4, 99), "end at 99"),
        (lambda: spoiled("csr", "indptr", 4, -1), "offsets go backwards"),
        (lambda: shortened("data"), r"cannot have values \(4,\)"),
        (lambda: shortened("indptr"), r"offsets \(4,\)"),
        (lambda: tf.SparseTensor([[0, 2**40]], [1.0], [2, 2]), f"Index {2**40} is out of range"),
        (lambda: BCOO((numpy.ones(1), numpy.array([[-1, 0]])), shape=(2, 2)), "Index -1"),
    ],
)
def test_faulty_indices_never_reach_the_target(make, message):
    with pytest.raises(LayoutError, match=message):
        to(make(), "torch")
    assert explain(make(), "torch").action == "refuse"


def test_entries_after_the_last_offset_are_not_read():
    original = scipy.sparse.csr_array(DENSE)
    original.indices[-1], original.indptr[-1] = 99, 4
    result = to(original, "torch", copy=False)
    assert result.values().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("target", ["arrow", "onnxruntime"])
def test_a_target_with_no_sparse_tensors_says_so(target):
    with pytest.raises(LayoutError, match=rf"At \['graph'\]: {target} has no sparse tensors"):
        to({"graph": scipy.sparse.csr_array(DENSE)}, target)


def test_sparse_strings_pass_through_a_container():
    words = tf.sparse.from_dense([["a", ""]])
    assert to({"words": words}, "torch")["words"] is words


def test_the_other_arrays_of_pydata_sparse():
    import sparse

    dok = sparse.DOK((2, 3), {(1, 2): 5.0})
    assert dense_of(to(dok, "torch")).tolist() == [[0, 0, 0], [0, 0, 5]]
    small = sparse.COO(numpy.array([[1], [200]], "uint8"), [5.0], (2, 201), sorted=True, has_duplicates=False)
    assert to(small, "torch").indices().tolist() == [[1], [200]]
    for fill_value in (1.0, numpy.nan):
        with pytest.raises(LayoutError, match=f"fill value of {fill_value}"):
            to(sparse.full((2, 2), fill_value), "torch")


def test_the_graph_network_example(capsys):
    runpy.run_path(ROOT / "examples/graph_network.py")
    assert "losses match at all 60 steps" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{}, {"copy": True}, {"dtype": "float32"}, {"dtype": "float64"}])
def test_a_scipy_matrix_becomes_an_array_whatever_the_options(options):
    result = to(scipy.sparse.csr_matrix(DENSE), "scipy", **options)
    numpy.testing.assert_array_equal((result * result).toarray(), DENSE * DENSE)


@pytest.mark.parametrize("like", [BCOO, BCOO.fromdense(DENSE), BCSR.fromdense(DENSE)])
def test_a_sparse_jax_array_as_the_target(like):
    numpy.testing.assert_array_equal(to(scipy.sparse.coo_array(DENSE), like).todense(), DENSE)
