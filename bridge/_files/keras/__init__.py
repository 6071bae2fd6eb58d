"""Reads Keras's files: HDF5 by itself, inside a `.keras` archive, or in shards that an index lists.

`hdf5` makes the entries, from what the program in `listing` finds with h5py. It may import the modules of
`_files` that all formats share, and the core.
"""

import json

from bridge._files.access import File
from bridge._files.archives import Archive
from bridge._files.entries import Contents
from bridge._files.keras.hdf5 import datasets_in
from bridge._files.reporting import listed
from bridge.core.errors import FormatError

_LONGEST_INDEX = 100_000_000


def read(file: File) -> Contents:
    if file.start.startswith(b"PK"):
        return _read_archive(file)
    is_index = file.start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    shards = _shards_of(file) if is_index else [file]
    spans = [shard.span(0, shard.size) for shard in shards]
    return datasets_in(file, spans, sum(shard.size for shard in shards))


def _read_archive(file: File) -> Contents:
    archive = Archive(file)
    members = [name for name in archive.members if not name.startswith("__MACOSX/")]
    weights = [name for name in members if name.endswith(".h5")]
    if not weights:
        if any(name.endswith(".npz") for name in members):
            raise FormatError(
                "This Keras archive has its weights as pickles in an npz file, which bridge does not read. "
                "Load it in Keras, and save it again with h5py installed."
            )
        raise FormatError(f"The Keras archive has no model.weights.h5. It has {listed(members)}.")
    return datasets_in(file, [archive.storage(name) for name in weights], file.size)


def _shards_of(index: File) -> list[File]:
    """The index maps each layer to the file that has its weights, or to a list of such files."""
    if index.size > _LONGEST_INDEX:
        raise FormatError(f"The index has {index.size} bytes, and the limit is 100 MB.")
    try:
        places = json.loads(index.read(0, index.size))["weight_map"].values()
        names = [name for place in places for name in ([place] if isinstance(place, str) else place)]
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        names = []
    if not names or not all(isinstance(name, str) for name in names):
        raise FormatError("This is not an index of Keras's, which has a 'weight_map' of layers to files.")
    return list(dict.fromkeys(map(index.beside, dict.fromkeys(names))))
