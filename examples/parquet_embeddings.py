"""Turns a Parquet column of embeddings into a PyTorch tensor."""

import tempfile
from pathlib import Path

import numpy
import pyarrow as pa
import pyarrow.parquet as pq

import bridge

written = numpy.random.default_rng(0).standard_normal((1000, 384), dtype="float32")
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "embeddings.parquet")
    pq.write_table(pa.table({"id": range(1000), "embedding": list(written)}), path)
    column = pq.read_table(path)["embedding"]

print(column.type, "->", bridge.explain(column, "torch"))
embeddings = bridge.to(column, "torch")
nearest = (embeddings @ embeddings[7]).argmax()
print(f"{embeddings.dtype} {tuple(embeddings.shape)}; nearest to row 7 is row {nearest}")
assert numpy.array_equal(embeddings, written)

# Arrow's memory is read-only, which PyTorch cannot mark. A promise not to write saves the copy.
shared = bridge.to(column, "torch", copy=False, share_readonly=True)
assert shared.data_ptr() == column.chunk(0).values.buffers()[1].address
