"""Makes entries of the datasets that the program in `listing` finds. Their values are read without h5py."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import IO, Any

import numpy

from bridge._files.access import Decoded, File, Span
from bridge._files.budgets import expansion_budget
from bridge._files.entries import Contents, Listed, filling
from bridge._files.extras import imported
from bridge._files.names import DistinctNames
from bridge._files.reporting import naming, quoted
from bridge.core.dtype import dtype
from bridge.core.errors import DTypeError, FormatError

_PROGRAM = os.path.join(os.path.dirname(__file__), "listing.py")


def _listed(request: dict[str, Any], descriptors: Sequence[int]) -> dict[str, Any]:
    if getattr(sys, "frozen", False) or not sys.executable:
        raise OSError("HDF5 files are listed by a second Python process, which this program cannot start.")
    finished = subprocess.run(
        [sys.executable, "-B", _PROGRAM],
        input=json.dumps({**request, "path": [os.fspath(folder) for folder in sys.path]}).encode(),
        capture_output=True,
        pass_fds=descriptors,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    if finished.returncode in (-signal.SIGPROF, -signal.SIGXCPU):
        raise FormatError("The HDF5 file is corrupt: reading its structure ran past the limit of time.")
    if finished.returncode < 0:
        raise FormatError(f"The HDF5 file is corrupt: h5py died on it, of signal {-finished.returncode}.")
    if finished.returncode:
        last_line = finished.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"The process that lists HDF5 files failed: {quoted(last_line)}")
    # Whatever ran as Python started may have printed lines of its own.
    answer: dict[str, Any] = json.loads(finished.stdout.rpartition(b"\n")[2])
    return answer


def _from_scratch(file: File, scratch: IO[bytes], offset: int, nbytes: int) -> bytearray:
    file.check_open()
    data = bytearray()
    while piece := os.pread(scratch.fileno(), min(nbytes - len(data), 1 << 24), offset + len(data)):
        data += piece
    return data


def _entry(found: dict[str, Any], storage: Span | Decoded) -> Listed | str:
    code = found["dtype"]
    try:
        element = dtype(numpy.dtype(code).newbyteorder("=") if code[:1] in ("<", ">", "|") else code)
    except (DTypeError, TypeError, ValueError):
        return f"its dtype is {quoted(code)}"
    return filling(storage, element, found["shape"], code.startswith(">"))


def datasets_in(file: File, sources: Sequence[Span | Decoded], stored_bytes: int) -> Contents:
    """Each source is a whole HDF5 file. All of them take `stored_bytes` on the disk."""
    imported("h5py", "keras", "a Keras or HDF5 file")
    expansion = expansion_budget(stored_bytes)
    scratch = tempfile.TemporaryFile()  # noqa: SIM115
    file.on_close(scratch.close)
    descriptors = {source.file: source.file.descriptor() for source in sources if isinstance(source, Span)}
    files = {descriptor.fileno(): each for each, descriptor in descriptors.items()}
    places = []
    for source in sources:
        if isinstance(source, Span):
            places.append((descriptors[source.file].fileno(), source.offset, source.nbytes))
        else:
            expansion.spend(source.nbytes)
            places.append((scratch.fileno(), scratch.tell(), source.nbytes))
            scratch.write(source.decoded())
    scratch.flush()

    request = {"places": places, "scratch": scratch.fileno(), "room": expansion.left}
    answer = _listed(request, [*files, scratch.fileno()])
    for descriptor in descriptors.values():
        descriptor.check_unchanged()
    if "too_large" in answer:
        expansion.spend(expansion.left + 1)
    if "error" in answer:
        raise FormatError(f"The HDF5 file is truncated or corrupt. h5py says: {quoted(answer['error'])}")

    contents, names = Contents(), DistinctNames()
    copies: dict[tuple[int, int], Decoded] = {}
    for found in (found for datasets in answer["files"] for found in datasets):
        name, entry = names.claim(found["name"]), found.get("refused")
        if "strings" in found:
            strings = (string.encode("latin-1") for string in found["strings"])
            entry = numpy.fromiter(strings, object).reshape(found["shape"])
        elif "place" in found:
            number, offset, nbytes = found["place"]
            if number not in files and (offset, nbytes) not in copies:
                expansion.spend(nbytes)
                copies[offset, nbytes] = Decoded(
                    nbytes, partial(_from_scratch, file, scratch, offset, nbytes)
                )
            with naming(file.path, name):
                storage = files[number].span(offset, nbytes) if number in files else copies[offset, nbytes]
                entry = _entry(found, storage)
        if isinstance(entry, str):
            contents.refused[name] = entry
        else:
            contents.entries[name] = entry
    return contents
