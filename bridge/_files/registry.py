"""The formats that can be read, and how each is recognised.

A format's module has a function `read(file: File) -> Contents`, which reads no more than headers. It is
imported only for a file of that format.
"""

import os
import re
from importlib import import_module
from typing import NamedTuple

from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.reporting import listed
from bridge._files.unsupported import refuse_other_format
from bridge.core.errors import FormatError


class Format(NamedTuple):
    """Each pattern is a regular expression. An empty one matches nothing."""

    description: str
    module: str
    start: bytes = b""  # How such a file starts.
    end: bytes = b""  # The bytes with which it ends.
    member: str = ""  # If it is a zip archive, the name of one of its members.
    name: str = ""  # Its name in lower case, which counts only if the contents say nothing, as after damage.

    def read(self, file: File) -> Contents:
        contents: Contents = import_module(f"bridge._files.{self.module}").read(file)
        return contents


SHARD_INDEX = Format(
    "JSON", "shards", rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{[\s\0]*"', name=r".*\.json"
)
# Nothing at its start marks a graph, so any other file is tried as one.
GRAPH = Format("a TensorFlow graph", "graphs.reading")
# The first that matches counts.
FORMATS = (
    Format(
        "a checkpoint's index",
        "checkpoints.bundle",
        end=b"\x57\xfb\x80\x8b\x24\x75\x47\xdb",
        name=r".*\.index",
    ),
    Format("an npy file", "arrays.npy", rb"\x93NUMPY", name=r".*\.npy"),
    Format("a GGUF file", "gguf", rb"GGUF", name=r".*\.gguf"),
    Format("an HDF5 file", "keras", rb"\x89HDF\r\n", name=r".*\.(h5|hdf5)"),
    Format("a Keras archive", "keras", member=r"(.*/)?model\.weights\.(h5|npz|json)"),
    Format(
        "a PyTorch file",
        "pytorch",
        # The pickle of its magic number, or the tar archive of its first releases.
        rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46|L119547037146038801333356L|(?=.{257}ustar).*sys_info\0",
        member=r"(.*/)?data\.pkl|[^/]*/(model\.json|\.data/extern_modules|archive_format)",
    ),
    Format("an npz file", "arrays.npz", rb"PK\x05\x06", member=r".*\.npy", name=r".*\.npz"),
    # It has no signature, but its header is an object of under 4 GiB.
    Format("a safetensors file", "safetensors.reading", rb".{4}\0\0\0\0\{", name=r".*\.safetensors"),
    Format(
        "an ONNX model",
        "onnx",
        # Its version, then its producer's name or a later field. A TensorProto has its shape there.
        rb"\x08[\x03-\x1f](\x12\0[\x1a\x22\x28\x32\x3a]|\x12[^\0][ -~]|[\x1a\x22\x28\x32\x3a\x42])",
        name=r".*\.onnx",
    ),
    Format(
        "an index of Keras's shards",
        "keras",
        rb'\s*\{.*"weight_map"\s*:\s*\{\s*"[^"]*"\s*:\s*(\[\s*)?"[^"]*\.weights\.h5"',
    ),
    SHARD_INDEX,
    Format(
        "a list of checkpoints", "checkpoints.locating", rb"(all_)?model_checkpoint_path", name="checkpoint"
    ),
)

_ZIP_START = b"PK\x03\x04"
_END_BYTES = 8


def _by_member(names: list[str]) -> Format | None:
    for found in FORMATS:
        if found.member and any(map(re.compile(found.member, re.DOTALL).fullmatch, names)):
            return found
    return None


def _format_of_archive(file: File) -> Format:
    # The first member's name is in its header, and usually spares us the directory.
    length = int.from_bytes(file.start[26:28], "little")
    if found := _by_member([file.start[30 : 30 + length].decode("latin-1")]):
        return found
    from bridge._files.archives import Archive

    names = list(Archive(file).members)
    if found := _by_member(names):
        return found
    raise FormatError(
        f"This zip archive is not NumPy's, PyTorch's or Keras's. It has {listed(names)}. Unpack it."
    )


def format_by_contents(file: File) -> Format | None:
    if file.start.startswith(_ZIP_START):
        return _format_of_archive(file)
    for found in FORMATS:
        if found.start and re.match(found.start, file.start, re.DOTALL):
            return found
    end = file.read(max(0, file.size - _END_BYTES), min(file.size, _END_BYTES))
    return next((found for found in FORMATS if found.end and end.endswith(found.end)), None)


def format_of(file: File) -> Format:
    if file.size == 0:
        raise FormatError("The file is empty, as a download that failed may leave it.")
    if found := format_by_contents(file):
        return found
    name = os.path.basename(file.path).lower()
    for found in FORMATS:
        if found.name and re.fullmatch(found.name, name, re.DOTALL):
            refuse_other_format(file.start)
            return found
    return GRAPH


def read_contents(file: File) -> Contents:
    return format_of(file).read(file)
