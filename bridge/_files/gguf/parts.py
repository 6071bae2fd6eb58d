"""Reads one file, or all the parts of a split one."""

import os
import re

from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.gguf.headers import header_of
from bridge._files.gguf.tensors import add_tensors
from bridge._files.reporting import naming
from bridge.core.errors import FormatError

_PART_NAME = re.compile(r"(.*-)\d{5}(-of-\d{5}(?:\.\w+)?)", re.IGNORECASE | re.DOTALL)


def read_whole(file: File) -> Contents:
    """Any part of a split file gives the whole."""
    header = header_of(file)
    count = header.metadata.get("split.count")
    if not isinstance(count, int) or count <= 1:
        contents = Contents(metadata=header.metadata)
        add_tensors(file, header, contents)
        return contents

    name = _PART_NAME.fullmatch(os.path.basename(file.path))
    if name is None:
        raise FormatError(
            f"This is one of {count} parts, and the others are found by its name. Give the parts their names "
            f"back, such as model-00001-of-{count:05}.gguf."
        )
    contents = Contents()
    for number in range(count):
        part = file.beside(f"{name[1]}{number + 1:05}{name[2]}")
        with naming(part.path):
            of_part = header if part is file else header_of(part)
            if (of_part.metadata.get("split.no"), of_part.metadata.get("split.count")) != (number, count):
                raise FormatError(f"Its header does not say that it is part {number + 1} of {count}.")
            add_tensors(part, of_part, contents)
        if number == 0:
            contents.metadata = of_part.metadata
    found = len(contents.entries) + len(contents.refused)
    expected = contents.metadata.get("split.tensors.count", found)
    if isinstance(expected, int) and found != expected:
        raise FormatError(f"The parts have {found} tensors, but should have {expected}.")
    return contents
