"""Finds every tensor among the unpickled objects, and names it by the way that leads to it.

The objects may share members and form cycles. A first pass visits each once and keeps the ways that end in
a tensor. A second pass follows all of those, so a shared tensor gets each of its names.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy

from bridge._files.budgets import Budget
from bridge._files.entries import Computed, Contents, Listed, Stored
from bridge._files.names import DistinctNames
from bridge._files.pytorch.layouts import Saved
from bridge._files.pytorch.members import Blob, Member, Members, Shape
from bridge._files.pytorch.tensors import Tensors
from bridge._files.pytorch.unpickling import MALFORMED, Unreadable, expecting
from bridge._files.reporting import listed, quoted
from bridge.core.dtype import dtype
from bridge.core.errors import FormatError

# The members that lead to tensors. Each is such a list again, or else it is a leaf.
Ways: TypeAlias = list[Member]

_COST_OF_A_NAME = 128


def contents_of(saved: Saved, stem: str) -> Contents:
    """A file that holds one bare tensor gives it under `stem`."""
    work = Budget(
        (16 << 20) + 64 * saved.pickle_bytes,
        "The pickle's objects are shared or nested so much that their names would pass the limit of 16 MiB "
        "plus 64 times its size.",
    )
    with expecting("The pickle"):
        constants = [(f"CONSTANTS.c{index}", "/", value, True) for index, value in enumerate(saved.constants)]
        roots = [("", "", saved.root, True), *constants]
        ways = _ways_to_tensors(roots, Members(saved, work))
    listing = _Listing(saved, work, stem)
    listing.add(ways)
    if unreached := [key for key, record in saved.records.items() if record.nbytes and not record.is_reached]:
        listing.contents.notes.append(f"Left out the data that belongs to no tensor: {listed(unreached)}.")
    return listing.contents


def _ways_to_tensors(roots: list[Member], members: Members) -> Ways:
    # By identity: each object, which must stay alive, and its ways, which it lacks during its visit.
    known: dict[int, tuple[Any, Any]] = {}
    found: Ways = []
    stack: list[tuple[Iterator[Member], Ways, Member | None]] = [(iter(roots), found, None)]
    while stack:
        remaining, ways, entered_by = stack[-1]
        for member in remaining:
            label, separator, value, is_wanted = member
            if id(value) in known:
                inside = known[id(value)][1]
            else:
                inside = members.of(value)
                known[id(value)] = value, None if type(inside) is list else inside
                if inside and type(inside) is list:
                    stack.append((iter(inside), [], member))
                    break
            if inside:
                ways.append((label, separator, inside, is_wanted))
        else:
            stack.pop()
            if ways and entered_by:
                label, separator, value, is_wanted = entered_by
                known[id(value)] = value, ways
                stack[-1][1].append((label, separator, ways, is_wanted))
    return found


def _identity(entry: object) -> str:
    """Two objects in a pickle can be the same view of one storage."""
    if isinstance(entry, Stored):
        return f"{id(entry.storage)} {entry.dtype} {entry.offset} {entry.shape} {entry.strides}"
    return str(id(entry))


class _Listing:
    def __init__(self, saved: Saved, work: Budget, stem: str) -> None:
        self.contents = Contents()
        self._tensors, self._work, self._stem = Tensors(saved), work, stem
        self._has_constants = bool(saved.constants)
        self._entries: dict[int, Listed | str] = {}  # By the leaf's identity. A string is a refusal.
        self._unwanted: list[tuple[str, Any]] = []

    def add(self, ways: Ways) -> None:
        contents, names, blobs = self.contents, DistinctNames(), []
        for name, leaf in self._leaves("", ways, None):
            if type(leaf) is Blob:
                blobs.append(name)
                continue
            entry = self._entry(name, leaf)
            if isinstance(entry, str):
                contents.refused[names.claim(name)] = entry
            elif contents.entries.get(name) is entry:  # As in a dict whose items are its attributes too.
                continue
            elif entry.nbytes or not (self._has_constants and name.startswith("CONSTANTS.")):
                contents.entries[names.claim(name)] = entry
        if others := self._only_unwanted():
            every = ", ".join(map(quoted, others))
            contents.notes.append(f"Left out the tensors that are in no module's state_dict: {every}.")
        if blobs:
            contents.notes.append(f"Left out the bytes whose form is unknown: {listed(blobs)}.")

    def _only_unwanted(self) -> list[str]:
        """The names of what holds values that no entry gives."""
        if not self._unwanted:
            return []
        given, names = set(map(_identity, self._entries.values())), []
        seen: set[int] = set()
        for prefix, inside in self._unwanted:
            for name, leaf in self._leaves(prefix, [("", "", inside, True)], seen):
                entry = "" if type(leaf) is Blob else self._entry(name, leaf)
                if _identity(entry) not in given and (isinstance(entry, str) or entry.nbytes):
                    names.append(name)
        return names

    def _leaves(self, prefix: str, ways: Ways, seen: set[int] | None) -> Iterator[tuple[str, Any]]:
        """Each wanted leaf under each of its names. With `seen`, each leaf that is not in it, once."""
        stack = [(prefix, iter(ways))]
        while stack:
            prefix, remaining = stack[-1]
            for label, separator, inside, is_wanted in remaining:
                path = f"{prefix}{label}{separator}"
                self._work.spend(_COST_OF_A_NAME + len(path))
                if seen is not None:
                    if id(inside) in seen:
                        continue
                    seen.add(id(inside))
                if not is_wanted and seen is None:
                    self._unwanted.append((path, inside))
                elif type(inside) is list:
                    stack.append((path, iter(inside)))
                    break
                else:  # A pickle's strings may hold surrogates, which no other format can.
                    yield path[:-1].encode(errors="backslashreplace").decode() if path else self._stem, inside
            else:
                stack.pop()

    def _entry(self, name: str, leaf: Any) -> Listed | str:
        if id(leaf) not in self._entries:
            self._entries[id(leaf)] = self._built(name, leaf)
        return self._entries[id(leaf)]

    def _built(self, name: str, leaf: Any) -> Listed | str:
        if type(leaf) is Shape:
            return Computed(dtype("int64"), (len(leaf.extents),), partial(numpy.array, leaf.extents, "int64"))
        try:
            return self._tensors.entry(leaf)
        except Unreadable as reason:
            return str(reason)
        except FormatError as error:
            raise FormatError(f"tensor {quoted(name)}: {error}") from None
        except MALFORMED as error:
            raise FormatError(f"tensor {quoted(name)}: It is corrupt: {quoted(str(error))}") from None
