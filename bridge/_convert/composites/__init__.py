"""Composites: sparse and ragged tensors, which are a few dense parts and a way to put them together.

An adapter's `composites.py` reads its framework's object as a `Sparse` or a `Ragged`, and builds one from
such a form. This package checks the form, rearranges what the target would misread, and gives each part to
`to`. It names no framework, and reaches the adapters through `core/hooks.py`. Adapters import only the
names below.
"""

from bridge._convert.composites.conversion import convert, explain
from bridge._convert.composites.forms import Composite, Ragged, RaggedTarget, Sparse, SparseTarget
from bridge._convert.composites.parts import INT32, INT64, Part
from bridge._convert.composites.ragged import missing_rows, offsets_of, reach_of

__all__ = [
    "INT32",
    "INT64",
    "Composite",
    "Part",
    "Ragged",
    "RaggedTarget",
    "Sparse",
    "SparseTarget",
    "convert",
    "explain",
    "missing_rows",
    "offsets_of",
    "reach_of",
]
