"""Reads ONNX models in place. The package onnx would copy every tensor, and tells no offsets.

`graphs` finds the tensors, `tensors` makes their entries, and `messages` reads protobuf's fields. It may
import the modules of `_files` that all formats share, the wire format in `graphs`, and the core.
"""

from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.onnx.graphs import ModelReader
from bridge._files.onnx.messages import message_in


def read(file: File) -> Contents:
    return ModelReader(file).read(message_in(file.map()))
