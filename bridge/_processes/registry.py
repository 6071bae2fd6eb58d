"""The segments that this process has mapped, by name and by address. It keeps none of them alive."""

import os
import threading
import weakref
from bisect import bisect
from operator import itemgetter

from bridge._processes.segment import Segment

_START = itemgetter(0)
_FEWEST_TO_PRUNE = 64


class _Registry:
    def __init__(self) -> None:
        self._by_name: weakref.WeakValueDictionary[str, Segment] = weakref.WeakValueDictionary()
        self._by_address: list[tuple[int, weakref.ref[Segment]]] = []
        self.reset_lock()

    def reset_lock(self) -> None:
        self._lock = threading.RLock()

    def add(self, segment: Segment) -> Segment:
        start, end = segment.address, segment.address + segment.size
        with self._lock:
            self._by_name[segment.name] = segment
            entries = self._by_address
            if len(entries) > _FEWEST_TO_PRUNE + 2 * len(self._by_name):
                entries[:] = [entry for entry in entries if entry[1]() is not None]
            # Whatever started in this range is gone, and would hide the new segment.
            covered = slice(bisect(entries, start - 1, key=_START), bisect(entries, end - 1, key=_START))
            entries[covered] = [(start, weakref.ref(segment))]
        return segment

    def named(self, name: str) -> Segment | None:
        return self._by_name.get(name)

    def holding(self, address: int) -> Segment | None:
        with self._lock:
            position = bisect(self._by_address, address, key=_START)
            segment = self._by_address[position - 1][1]() if position else None
        return segment if segment is not None and address < segment.address + segment.size else None


mapped = _Registry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=mapped.reset_lock)
