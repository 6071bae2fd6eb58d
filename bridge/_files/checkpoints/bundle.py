"""Lists a checkpoint's variables: its index says where in its shards they lie."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from types import EllipsisType
from typing import Any

import numpy

from bridge._files.access import File, Span, check_ranges
from bridge._files.checkpoints.checksums import unmasked
from bridge._files.checkpoints.partitions import SLICE_MARK, Part, check_tiling, take_parts
from bridge._files.checkpoints.records import Record, read_header, split_strings
from bridge._files.checkpoints.table import table_items
from bridge._files.entries import Computed, Contents, Joined, Listed, Stored, filling
from bridge._files.reporting import error_in, left_out, naming, quoted
from bridge.core.allocate import empty
from bridge.core.errors import FormatError
from bridge.core.tensor import Tensor

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_STRING = "DT_STRING"
_WITHOUT_WEIGHTS = ("DT_VARIANT", "DT_RESOURCE")


def _without_stray_bits(stored: Stored) -> Tensor:
    """Writers differ in what they leave above a sub-byte value, and some readers look there."""
    tensor = stored.read()
    numpy.asarray(tensor.bitcast("uint8"))[...] &= (1 << tensor.dtype.bits) - 1
    return tensor


def _assembled(whole: Record, parts: Sequence[Part], values: Sequence[Any]) -> Any:
    joined = numpy.empty(whole.shape, object) if whole.element is None else empty(whole.shape, whole.element)
    for part, value in zip(parts, values, strict=True):
        index: tuple[slice | EllipsisType, ...] = (*part.region, ...)
        numpy.asarray(joined)[index] = value if whole.element is None else numpy.asarray(value.read())
    return joined


class _Bundle:
    """A checkpoint whose index has been read, and whose shards are open and known to be long enough."""

    def __init__(self, index: File) -> None:
        self._index = index
        self._variables: list[Record] = []
        self._slices: dict[bytes, Record] = {}
        self._read_index()
        ranges = defaultdict(list)
        for record in (*self._variables, *self._slices.values()):
            if not record.slices:
                ranges[record.shard].append((record.offset, record.offset + record.size, record.name))
        self._shards = {shard: self._open_shard(shard, ranges[shard]) for shard in ranges}

    def _read_index(self) -> None:
        items = table_items(self._index.map(), self._index.verify)
        key, header = next(items, (None, b""))
        if key != b"":
            raise FormatError("This table has no header, so it is not the index of a checkpoint.")
        self._shard_count, self._byte_order = read_header(header)
        for key, message in items:
            is_slice = key.startswith(SLICE_MARK)
            name = (key[1:].partition(b"\0\1")[0] if is_slice else key).decode(errors="backslashreplace")
            try:
                record = Record(name, message)
                if not record.slices and not 0 <= record.shard < self._shard_count:
                    raise FormatError(f"It is in shard {record.shard}, but there are {self._shard_count}.")
                if not is_slice and name.encode() != key:
                    raise FormatError("The name is not UTF-8.")
            except FormatError as error:
                raise FormatError(f"variable {quoted(name)}: {error}") from None
            if is_slice:
                self._slices[key] = record
            else:
                self._variables.append(record)

    def _open_shard(self, shard: int, ranges: list[tuple[int, int, str]]) -> File:
        prefix = re.sub(r"(?i)\.index$", "", self._index.path)
        path = f"{prefix}.data-{shard:05}-of-{self._shard_count:05}"
        if not os.path.isfile(path):
            raise error_in(path, f"This shard of the checkpoint {self._index.path!r} is missing.")
        file = self._index.files.open(path)
        with naming(path):
            check_ranges(ranges, file.size)
        return file

    def _span_of(self, record: Record) -> Span:
        return self._shards[record.shard].span(record.offset, record.size, unmasked(record.checksum))

    def _strings_of(self, record: Record) -> Listed:
        span, count = self._span_of(record), math.prod(record.shape)
        with naming(span.file.path, record.name):
            data = span.read()
            strings = split_strings(data, count) if count else []
            # The lengths are stored as varints, but count as words. What follows them counts as it is.
            lengths = list(map(len, strings))
            words = b"".join(
                length.to_bytes(8 if length >> 32 else 4, self._byte_order) for length in lengths
            )
            span.check(words + data[-4 - sum(lengths) :])
        return numpy.fromiter(strings, object, len(strings)).reshape(record.shape)

    def _entry_of(self, record: Record) -> Any:
        if record.element is None:
            return self._strings_of(record)
        stored = filling(self._span_of(record), record.element, record.shape, self._byte_order == "big")
        if record.element.bits < 8:
            return Computed(record.element, record.shape, partial(_without_stray_bits, stored))
        return stored

    def _add_partitioned(self, contents: Contents, name: str, whole: Record) -> None:
        try:
            parts = take_parts(whole, self._slices)
            values = [self._entry_of(part.record) for part in parts]
            check_tiling(whole.shape, parts)
        except FormatError as error:
            contents.refused[name] = str(error)[0].lower() + str(error)[1:].rstrip(".")
            return
        if whole.element is None:
            contents.entries[name] = _assembled(whole, parts, values)
        elif whole.shape and all(part.record.shape[1:] == whole.shape[1:] for part in parts):
            contents.entries[name] = Joined(whole.element, whole.shape, values)
        else:
            contents.entries[name] = Computed(
                whole.element, whole.shape, partial(_assembled, whole, parts, values)
            )

    def contents(self) -> Contents:
        contents = Contents(is_checked=True, kind="variables")
        no_weights: dict[str, str] = {}
        keys = {record.name for record in self._variables}
        for record in self._variables:
            name = record.name.removesuffix(_VALUE_SUFFIX)
            if name in keys:  # Two variables must not come to share a name.
                name = record.name
            if record.element is None and record.dtype_name != _STRING:
                (no_weights if record.dtype_name in _WITHOUT_WEIGHTS else contents.refused)[name] = (
                    record.dtype_name
                )
            elif record.slices:
                self._add_partitioned(contents, name, record)
            elif name != _OBJECT_GRAPH:
                try:
                    contents.entries[name] = self._entry_of(record)
                except FormatError as error:
                    if hasattr(error, "filename"):
                        raise
                    raise FormatError(f"variable {quoted(name)}: {error}") from None
        contents.notes += left_out("variables", no_weights)
        return contents


def read(file: File) -> Contents:
    with naming(file.path):
        return _Bundle(file).contents()
