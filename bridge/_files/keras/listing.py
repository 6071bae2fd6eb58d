"""A program that lists the datasets of HDF5 files. It imports nothing of bridge's, so that it starts quickly.

The HDF5 library can loop for ever or crash on a damaged file, so it gets a process of its own, under limits.
The request and the answer are JSON, on standard input and output. Values that are not one run of a file's
bytes, such as compressed ones, are appended to a scratch file.
"""

import io
import json
import os
import resource
import signal
import sys
from collections.abc import Iterator
from typing import Any

SECONDS_FOR_A_STEP = 2
BYTES_IN_A_SECOND = 1 << 20
BASE_MEMORY = 512 << 20


class Window(io.RawIOBase):
    """A run of a file's bytes, as a file."""

    def __init__(self, descriptor: int, start: int, nbytes: int) -> None:
        self.descriptor, self.start, self.nbytes, self._position = descriptor, start, nbytes, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self.nbytes)[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        if self._position + len(view) > self.nbytes:
            raise OSError("an address is past the end of the file")
        done = 0
        while count := os.preadv(self.descriptor, [view[done:]], self.start + self._position + done):
            done += count
        self._position += done
        return done


def allow_time_for(nbytes: int) -> None:
    """The signal counts processor time, so a slow disk or a busy machine does not trip it."""
    signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_STEP + nbytes / BYTES_IN_A_SECOND)


def lower(limit: int, value: int) -> None:
    soft, hard = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY or value < soft:
        resource.setrlimit(limit, (value, hard))


class Lister:
    def __init__(self, h5py: Any, scratch: int, room: int) -> None:
        self._h5py, self._scratch, self._room = h5py, scratch, room

    def datasets_in(self, window: Window) -> Iterator[dict[str, Any]]:
        h5l, links = self._h5py.h5l, []

        def visit(name: bytes, link: Any) -> bool | None:
            allow_time_for(0)
            self._room -= len(name)  # Each repeats the names of all the groups above it.
            links.append((name, link.type))
            return self._room < 0 or None  # Any other answer than None ends the visit.

        allow_time_for(0)
        with self._h5py.File(window, "r") as file:
            file.id.links.visit(visit, info=True)
            for name, link_type in links:
                self._spend(0)
                found: dict[str, Any] = {}
                if link_type == h5l.TYPE_HARD:
                    if isinstance(member := file[name], self._h5py.Dataset):
                        found = self._described(member, window)
                elif link_type != h5l.TYPE_SOFT:  # What a soft link leads to is listed under its own name.
                    found = {"refused": "it is a link to another file"}
                if found:
                    yield {"name": name.decode(errors="backslashreplace"), **found}

    def _described(self, dataset: Any, window: Window) -> dict[str, Any]:
        if dataset.shape is None:  # It has no values, not even an empty array of them.
            return {}
        if dataset.is_virtual or dataset.external:
            return {"refused": "its values are in other files"}
        try:
            element = dataset.dtype
        except (TypeError, ValueError):
            return {"refused": "NumPy has no dtype for it"}
        found = {"shape": dataset.shape, "dtype": element.str}
        if self._h5py.check_string_dtype(element):
            return self._strings(dataset, found)
        if element.kind == "V" and element.names is None:  # Keras notes the name of such a type as bfloat16.
            name = dataset.attrs.get("dtype")
            found["dtype"] = name if isinstance(name, str) else element.str
        elif element.kind not in "biufc":
            return {"refused": "it holds neither numbers nor strings"}
        nbytes, offset = dataset.size * element.itemsize, dataset.id.get_offset()
        is_as_in_memory = element.kind == "V" or dataset.id.get_type() == self._h5py.h5t.py_create(
            element, True
        )
        if nbytes == 0 or (offset is not None and is_as_in_memory and dataset.id.get_storage_size()):
            if nbytes and (offset + nbytes > window.nbytes or dataset.id.get_storage_size() < nbytes):
                raise OSError(f"the values of {dataset.name} reach outside their place")
            place = window.descriptor, window.start + (offset if nbytes else 0), nbytes
            return {**found, "place": place}
        return self._missing_filter(dataset) or {**found, "place": self._copied_out(dataset, nbytes)}

    def _missing_filter(self, dataset: Any) -> dict[str, Any]:
        creation = dataset.id.get_create_plist()
        for index in range(creation.get_nfilters()):
            if not self._h5py.h5z.filter_avail(number := creation.get_filter(index)[0]):
                return {"refused": f"it is compressed by filter {number}, which h5py lacks"}
        return {}

    def _spend(self, nbytes: int) -> None:
        self._room -= nbytes
        if self._room < 0:
            raise MemoryError
        allow_time_for(nbytes)

    def _copied_out(self, dataset: Any, nbytes: int) -> tuple[int, int, int]:
        self._spend(nbytes)
        with open(self._scratch, "ab", closefd=False) as scratch:
            start = scratch.tell()
            scratch.write(dataset[...].reshape(-1).view("u1"))
        return self._scratch, start, nbytes

    def _strings(self, dataset: Any, found: dict[str, Any]) -> dict[str, Any]:
        self._spend(dataset.size * (64 + dataset.dtype.itemsize))
        strings = [bytes(string).decode("latin-1") for string in dataset[...].reshape(-1)]
        self._spend(sum(map(len, strings)))
        return {**found, "strings": strings}


def main() -> None:
    request = json.load(sys.stdin)
    sys.path[:] = request["path"]
    import h5py

    windows = [Window(*place) for place in request["places"]]
    nbytes = sum(window.nbytes for window in windows)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    lower(resource.RLIMIT_CORE, 0)
    lower(resource.RLIMIT_DATA, BASE_MEMORY + 2 * request["room"])
    lower(resource.RLIMIT_CPU, 5 * SECONDS_FOR_A_STEP + 5 * nbytes // BYTES_IN_A_SECOND)
    lister = Lister(h5py, request["scratch"], request["room"])
    answer: dict[str, Any]
    try:
        answer = {"files": [list(lister.datasets_in(window)) for window in windows]}
    except MemoryError:
        answer = {"too_large": True}
    except Exception as error:  # h5py reports damage under many types.
        answer = {"error": str(error) or type(error).__name__}
    signal.setitimer(signal.ITIMER_PROF, 0)
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
