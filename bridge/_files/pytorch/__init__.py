"""Reads PyTorch's files, with no PyTorch and without running any of their code.

`layouts` finds the pickles and the storages, and `unpickling` turns a pickle into inert stand-ins. `walking`
names the tensors among those, and `tensors` and `arrays` make their entries. It may import the modules of
`_files` that all formats share, and the core.
"""

from pathlib import Path

from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.pytorch.layouts import saved_in
from bridge._files.pytorch.walking import contents_of


def read(file: File) -> Contents:
    return contents_of(saved_in(file), Path(file.path).stem)
