"""`save`: decides how each tensor will be stored, then streams them all into new files."""

import errno
import json
import math
import operator
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from bridge._convert.convert import to
from bridge._files.arrays.writing import NPZ
from bridge._files.drafts import drafts_in
from bridge._files.flattening import Leaf, flattened
from bridge._files.opening import Weights
from bridge._files.replacing import replace_with_file, replace_with_shards
from bridge._files.reporting import quoted, warn, with_reasons
from bridge._files.safetensors.writing import SAFETENSORS
from bridge._files.streaming import Streamer, shape_in_values
from bridge._files.writers import Planned, Writer
from bridge._ingest.dispatch import ingest
from bridge.core.allocate import empty
from bridge.core.dtype import DType, dtype
from bridge.core.errors import DTypeError, FormatError
from bridge.core.tensor import Tensor

WRITERS = {".safetensors": SAFETENSORS, ".npz": NPZ}
_SURROGATE = re.compile("[\ud800-\udfff]")


def _is_auto(rule: object) -> bool:
    return isinstance(rule, str) and rule == "auto"


def _widened(element: DType) -> DType:
    """The type that "auto" chooses for one that the format lacks."""
    if "complex" in element.name:
        return dtype("complex64") if element.bits < 64 else element
    return dtype("int8" if "int" in element.name else "float32")


def _lack(writer: Writer, leaf: Leaf, element: DType) -> str | None:
    """What the format cannot hold of the leaf's values as `element`."""
    if writer.stored_as(element) is None:
        return element.name
    if element.bits < 8 and leaf.size * dtype(leaf.dtype).lanes * element.bits % 8:
        return f"{leaf.size} values of {element}, which do not fill whole bytes"
    return None


class Plan:
    """How each leaf will be stored. Making one checks all that can be checked without reading a value."""

    def __init__(self, path: str | os.PathLike[str], leaves: Mapping[str, Leaf], rule: object) -> None:
        self.path = Path(os.fsdecode(path))
        if self.path.suffix.lower() not in WRITERS:
            raise ValueError(f"{str(self.path)!r} must end in {' or '.join(WRITERS)}.")
        self.writer, self._rule = WRITERS[self.path.suffix.lower()], rule
        self._streamer, self._casts = Streamer(), dict[DType, DType]()
        self.on_progress: Callable[[int], object] = lambda _nbytes: None
        self._check_names(leaves)
        self._check_types(leaves)
        self.tensors = {name: self._planned(name, leaf) for name, leaf in leaves.items()}
        self.nbytes = sum(tensor.nbytes for tensor in self.tensors.values())

    def _check_names(self, names: Collection[str]) -> None:
        def objection(name: str) -> str | None:
            return "it is not Unicode" if _SURROGATE.search(name) else self.writer.name_objection(name, names)

        if reasons := {name: why for name in names if (why := objection(name))}:
            raise FormatError(f"{self.writer.name} cannot hold the names {with_reasons(reasons)}.")

    def _cast_type(self, leaf: Leaf) -> DType:
        """The type that the values are to have. A quantized one becomes the integer that stores it."""
        element = leaf.dtype if isinstance(leaf, Tensor) else dtype(leaf.dtype)
        if isinstance(leaf, Tensor) and self._rule is not None and not _is_auto(self._rule):
            if element not in self._casts:
                self._casts[element] = to([empty(0, element)], Tensor, dtype=self._rule)[0].dtype
            element = self._casts[element]
        element = dtype((element.code, element.bits, 1)) if element.quantized else element
        return _widened(element) if _is_auto(self._rule) and _lack(self.writer, leaf, element) else element

    def _type_objection(self, leaf: Leaf, writer: Writer) -> str | None:
        if not isinstance(leaf, Tensor) and leaf.dtype.kind in "SU":
            return None if writer.holds_strings else "strings"
        return _lack(writer, leaf, self._cast_type(leaf))

    def _check_types(self, leaves: Mapping[str, Leaf]) -> None:
        reasons = {
            name: why for name, leaf in leaves.items() if (why := self._type_objection(leaf, self.writer))
        }
        if not reasons:
            return
        can_cast = any(isinstance(leaves[name], Tensor) for name in reasons)
        remedy = "Cast them with the dtype option, or leave them out" if can_cast else "Leave them out"
        for suffix, other in WRITERS.items():
            if not any(self._type_objection(leaves[name], other) for name in reasons):
                remedy += f", or save as {suffix}, which holds them"
        raise DTypeError(f"{self.writer.name} cannot hold {with_reasons(reasons)}. {remedy}.")

    def _planned(self, name: str, leaf: Leaf) -> Planned:
        if not isinstance(leaf, Tensor) and leaf.dtype.kind in "SU":
            return Planned(leaf.dtype, leaf.shape, leaf.nbytes, lambda: [memoryview(leaf.tobytes())])
        stored, tensor = self.writer.stored_as(self._cast_type(leaf)), ingest(leaf)
        assert stored is not None
        shape = shape_in_values(tensor.shape, tensor.dtype)
        return Planned(
            stored, shape, math.prod(shape) * stored.bits // 8, partial(self._pieces, name, tensor, stored)
        )

    def _pieces(self, name: str, tensor: Tensor, stored: DType) -> Iterator[memoryview]:
        try:
            for piece in self._streamer.pieces(tensor, stored):
                yield piece
                self.on_progress(len(piece))
        except DTypeError as error:
            raise DTypeError(f"Cannot save {quoted(name)}: {error}") from None

    def carried_over(self, metadata: Mapping[str, Any], notes: list[str]) -> dict[str, str]:
        """A source's metadata, with JSON for what is not text, less any value that is too long to hold."""
        kept, room = {}, self.writer.longest_metadata
        for key, value in metadata.items():
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            pair = {_SURROGATE.sub("\ufffd", str(key)): _SURROGATE.sub("\ufffd", text)}
            if (length := len(json.dumps(pair))) > room:
                notes.append(
                    f"Left out the metadata {quoted(str(key))}, which is too long for {self.writer.name}."
                )
            else:
                kept.update(pair)
                room -= length
        return kept

    def _shards(self, most_bytes: int | None) -> list[dict[str, Planned]]:
        if most_bytes is None:
            return [self.tensors]
        if isinstance(most_bytes, str) or operator.index(most_bytes) <= 0:
            raise ValueError(f"max_shard_bytes must be a positive number of bytes, not {most_bytes!r}.")
        shards: list[dict[str, Planned]] = [{}]
        filled = 0
        for name, tensor in self.tensors.items():
            if filled and filled + tensor.nbytes > most_bytes:
                shards.append({})
                filled = 0
            shards[-1][name] = tensor
            filled += tensor.nbytes
        if len(shards) > 1 and self.writer is not SAFETENSORS:
            raise ValueError("Only safetensors can be saved in shards.")
        return shards

    def write(self, metadata: Mapping[str, str], max_shard_bytes: int | None) -> int:
        """Returns the number of files of tensors."""
        shards = self._shards(max_shard_bytes)
        target = Path(os.path.realpath(self.path)) if len(shards) == 1 else self.path
        if os.path.lexists(target) and not target.is_file():
            raise OSError(errno.EEXIST, "This exists, and is not a file", str(self.path))
        target.parent.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(target.parent)
        if disk.total and self.nbytes > disk.free:  # Some network file systems report no size at all.
            raise OSError(
                errno.ENOSPC, f"The tensors need {self.nbytes} bytes, and {disk.free} are free", str(target)
            )
        with drafts_in(target.parent, len(shards)) as drafts:
            for draft, shard in zip(drafts, shards, strict=True):
                with draft.writing(sum(tensor.nbytes for tensor in shard.values())) as file:
                    self.writer.write(file, shard, metadata)
            if len(shards) == 1:
                replace_with_file(self.path, drafts[0], target)
            else:
                shard_of = {name: number for number, shard in enumerate(shards) for name in shard}
                replace_with_shards(self.path, drafts, shard_of, self.nbytes)
        return len(shards)


def _checked(metadata: Mapping[str, str], writer: Writer) -> dict[str, str]:
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a mapping from strings to strings, not {type(metadata).__name__}.")
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(
                f"metadata must map strings to strings, and {key!r} maps to {type(value).__name__}."
            )
        if _SURROGATE.search(key + value):
            raise FormatError(f"The metadata {quoted(key)} is not Unicode.")
    if len(json.dumps(dict(metadata))) > writer.longest_metadata:
        raise FormatError(f"{writer.name} holds at most {writer.longest_metadata} bytes of metadata.")
    return dict(metadata)


def save(
    path: str | os.PathLike[str],
    tensors: object,
    /,
    *,
    metadata: Mapping[str, str] | None = None,
    dtype: object = None,
    max_shard_bytes: int | None = None,
) -> None:
    """Save tensors of any framework, device and layout, replacing the old weights whole or not at all.

    Parameters
    ----------
    path : str or path-like
        It ends in .safetensors or .npz, which chooses the format. Missing folders are made.
    tensors
        A container of tensors or of an open file's entries. Nested keys are joined with "/". A plain number
        is saved as a tensor with no axes, and None is skipped.
    metadata : mapping of str to str, optional
        The default is the metadata of `tensors`, if that is an open file.
    dtype
        Cast on the way, as `to` does in a container. "auto" widens only the types that the format lacks.
    max_shard_bytes : int, optional
        Above this size, write safetensors shards and an index, as Hugging Face's libraries do. A larger
        tensor gets a shard of its own.

    Raises
    ------
    DTypeError
        If a leaf is not a tensor, the format lacks its dtype, or a value does not fit `dtype`.
    FormatError
        If the format cannot hold a name.
    ValueError
        If the suffix is unknown, or two leaves would have one name.
    OSError
        If the files cannot be written.
    """
    plan = Plan(path, flattened(tensors), dtype)
    notes: list[str] = []
    if metadata is None:
        metadata = plan.carried_over(tensors.metadata, notes) if isinstance(tensors, Weights) else {}
    warn(notes)
    plan.write(_checked(metadata, plan.writer), max_shard_bytes)
