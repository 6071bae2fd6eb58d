import collections
from unittest.mock import ANY

import pytest
from matrix import DOCUMENTED, cells_of, check_route, dtype_table
from natives import FRAMEWORKS, release_of
from support.process import ROOT

# How many dtypes and how many cells each producer has in its oldest supported release, and its newest.
CELLS = {
    "numpy": [(28, 308), (28, 308)],
    "torch": [(19, 171), (21, 182)],
    "jax": [(24, 72), (28, 98)],
    "tensorflow": [(19, 57), (25, 75)],
    "arrow": [(12, 60), (12, 60)],
    "onnxruntime": [(12, 36), (23, 69)],
    "mlx": [(14, 126), (14, 126)],
}
# What happens to a float32 NumPy array on its way to each of the other frameworks.
BY_LAYOUT = {
    "dense": "share share share share share copy",
    "new axis": "share share share share share copy",
    "transposed": "share copy copy copy copy copy",
    "stepped": "share copy copy copy copy copy",
    "reversed": "copy copy copy copy copy copy",
    "broadcast": "copy copy copy copy copy copy",
    "offset": "share copy copy share share copy",
    "unaligned": "copy copy copy copy copy copy",
    "read-only": "copy share share share copy copy",
    "scalar": "share share share refuse share copy",
    "empty": "share share share share share copy",
}
# How many cells each framework in turn shares and refuses. Chance aligns a few of MLX's to 64 bytes.
SHARED_AND_REFUSED = {
    "numpy": [(308, 0), (148, 78), (115, 0), (125, 33), (57, 188), (98, 55), (0, 154)],
    "torch": [(180, 0), (182, 0), (80, 0), (76, 9), (46, 86), (100, 18), (0, 56)],
    "jax": [(83, 0), (21, 22), (98, 0), (60, 9), (22, 62), (19, 17), (0, 43)],
    "tensorflow": [(75, 0), (19, 16), (60, 0), (75, 0), (22, 51), (17, 9), (0, 33)],
    "arrow": [(55, 0), (11, 0), (33, 0), (33, 0), (60, 0), (11, 0), (0, 0)],
    "onnxruntime": [(54, 0), (56, 13), (54, 0), (51, 3), (22, 45), (69, 0), (0, 30)],
    "mlx": [(126, 0), (112, 0), (ANY, 0), (ANY, 0), (44, 30), (65, 9), (126, 0)],
}


def is_as_new_as_documented(name):
    return release_of(FRAMEWORKS[name].module) >= DOCUMENTED[name]


@pytest.mark.parametrize("producer", FRAMEWORKS)
def test_no_cell_has_vanished(producer):
    cells = cells_of(FRAMEWORKS[producer])
    least_dtypes, least_cells = CELLS[producer][is_as_new_as_documented(producer)]
    assert len({dtype for dtype, _layout in cells}) >= least_dtypes
    assert len(cells) >= least_cells


@pytest.mark.parametrize("target", FRAMEWORKS)
@pytest.mark.parametrize("producer", FRAMEWORKS)
def test_every_cell(producer, target):
    assert list(check_route(producer, target)) == cells_of(FRAMEWORKS[producer])


@pytest.mark.parametrize("layout", BY_LAYOUT)
def test_each_layout_is_shared_wherever_it_can_be(layout):
    found = [check_route("numpy", target)["float32", layout] for target in FRAMEWORKS if target != "numpy"]
    assert found == BY_LAYOUT[layout].split()


in_newest = pytest.mark.skipif(
    not all(map(is_as_new_as_documented, FRAMEWORKS)), reason="Older releases have fewer dtypes."
)


@in_newest
@pytest.mark.parametrize("producer", FRAMEWORKS)
def test_no_route_copies_or_refuses_more(producer):
    tallies = [collections.Counter(check_route(producer, target).values()) for target in FRAMEWORKS]
    assert [(tally["share"], tally["refuse"]) for tally in tallies] == SHARED_AND_REFUSED[producer]


@in_newest
def test_the_docs_show_these_results():
    assert dtype_table() in (ROOT / "docs/sharing.md").read_text()
