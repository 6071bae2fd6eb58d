"""Lists the arrays of an npz file."""

import json
from contextlib import suppress

from numpy.lib.format import MAGIC_PREFIX

from bridge._files.access import File, Span
from bridge._files.archives import Archive
from bridge._files.arrays.npy import LONGEST_HEADER, UnreadableError, entry_in, parse_header
from bridge._files.entries import Contents
from bridge._files.reporting import left_out, quoted
from bridge.core.errors import FormatError


def _start_of(archive: Archive, member: str) -> bytes:
    storage = archive.storage(member)
    if isinstance(storage, Span):
        return storage.read(0, min(storage.nbytes, LONGEST_HEADER))
    with archive.streaming(member) as stream:
        return stream.read(LONGEST_HEADER)


def read(file: File) -> Contents:
    archive, contents, no_weights = Archive(file), Contents(), {}
    for member in archive.members:
        name = member.removesuffix(".npy")
        if name != member and name in archive.members and not name.endswith(".npy"):
            name = member  # Two arrays must not come to share a name.
        try:
            start = _start_of(archive, member)
            if not member.endswith(".npy") and not start.startswith(MAGIC_PREFIX):
                no_weights[name] = "not an array"
                continue
            header, storage = parse_header(start), archive.storage(member)
            if header.element.kind in "Mm":
                no_weights[name] = f"dtype {header.element.str}"
            elif header.end < storage.nbytes:
                raise FormatError(f"It is corrupt: it has more bytes than shape {header.shape} needs.")
            else:
                contents.entries[name] = entry_in(header, storage)
        except UnreadableError as error:
            contents.refused[name] = str(error)
        except FormatError as error:
            raise FormatError(f"array {quoted(name)}: {error}") from None
    contents.notes += left_out("members", no_weights)
    if archive.bytes_before:
        contents.notes.append(f"Left out the {archive.bytes_before} bytes that come before its last archive.")
    with suppress(ValueError, RecursionError):  # `save` keeps metadata there, and others keep any text.
        if isinstance(comment := json.loads(archive.comment), dict):
            contents.metadata = comment
    return contents
