"""Reads GGUF files through the package gguf.

`parts` finds the files of a set, `headers` guards the package's reader, and `tensors` makes the entries. It
may import the modules of `_files` that all formats share, and the core.
"""

from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.extras import imported


def read(file: File) -> Contents:
    imported("gguf", "gguf", "a GGUF file")
    from bridge._files.gguf.parts import read_whole

    return read_whole(file)
