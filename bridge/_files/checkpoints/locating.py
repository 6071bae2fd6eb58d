"""Finds a checkpoint's index from the paths that stand for it."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.folders import SAVED_MODEL_NAMES
from bridge._files.reporting import naming, quoted
from bridge.core.errors import FormatError

STATE_FILE = "checkpoint"

_LONGEST_STATE_FILE = 1 << 24
_LATEST = r"""[ \t]*model_checkpoint_path[ \t]*:[ \t]*(["'])((?:\\.|(?!\1)[^\\]){1,16384})\1"""
_ESCAPE = rb"""\\(?:([0-3][0-7]{2}|[0-7]{1,2})|x([0-9A-Fa-f]{1,2})|([abfnrtv?"'\\]))"""
_LETTERS = {b"a": b"\a", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}


def index_of(prefix: str) -> str | None:
    """The checkpoint's index. Version 1 has none, so its first file stands in, to be refused by name."""
    for path in (f"{prefix}.index", prefix):
        if os.path.isfile(path):
            return path
    stem = re.sub(r"-\?{5}-of-\d{5}$", "", prefix)
    return None if "\0" in stem else min(glob.glob(f"{glob.escape(stem)}-00000-of-?????"), default=None)


def _unescaped(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = match.groups()
    return (
        _LETTERS.get(letter, letter) if letter else bytes([int(octal, 8) if octal else int(hexadecimal, 16)])
    )


def _latest_prefixes(state: File) -> list[str]:
    """The file is a text message, but only one field of it matters, so protobuf is not needed.

    The second reading is for a Windows path that someone typed, in which a backslash is a separator.
    """
    if state.size > _LONGEST_STATE_FILE:
        raise FormatError("This is over 16 MiB, so it is not the text file that names the latest checkpoint.")
    lines = re.split(r"[\r\n]", state.read(0, state.size).decode("utf-8-sig", "surrogateescape"))
    found = {match[2] for line in lines if (match := re.match(_LATEST, line))}
    if len(found) != 1:
        raise FormatError(
            f'The file must be UTF-8 text with one line such as model_checkpoint_path: "ckpt-1", and it has '
            f"{len(found)}. Mend it, or give the checkpoint's prefix instead."
        )
    written = found.pop().encode(errors="surrogateescape")
    return [os.fsdecode(re.sub(_ESCAPE, _unescaped, written)), os.fsdecode(written)]


def _places_inside(folder: str, prefix: str) -> Iterator[str]:
    """A path is often where the folder was when it was written, which it may have left since."""
    path = os.path.abspath(os.path.join(folder, prefix))
    if Path(os.path.abspath(folder)) in Path(path).parents:
        yield os.path.join(folder, os.path.relpath(path, folder or os.curdir))
    if (name := PureWindowsPath(prefix).name) not in ("", ".."):  # It knows both separators, and drives.
        yield os.path.join(folder, name)


def _latest_index(state: File) -> str:
    with naming(state.path):
        prefixes = _latest_prefixes(state)
        for prefix in prefixes:
            for place in _places_inside(os.path.dirname(state.path), prefix):
                if (index := index_of(place)) and index != state.path:
                    return index
        raise FormatError(
            f"It names the checkpoint {quoted(prefixes[0])}, which is not in its folder. If that is "
            "elsewhere, give its own path."
        )


def read(file: File) -> Contents:
    """The checkpoint that a `checkpoint` file names."""
    from bridge._files.checkpoints import bundle

    return bundle.read(file.files.open(_latest_index(file)))


def index_beside(graph: File, notes: list[str]) -> str:
    """The index of the checkpoint that holds a graph's variables. A FormatError says where there is none."""
    folder, name = os.path.split(graph.path)
    is_meta = name.endswith(".meta")
    prefix = graph.path.removesuffix(".meta") if is_meta else os.path.join(folder, "variables", "variables")
    if index := index_of(prefix):
        if not index.endswith(".index"):
            raise FormatError(
                f"{index!r} has no index, like a version 1 checkpoint, which bridge does not read."
            )
        return index
    # A training run often writes its graph once, and checkpoints under other names after that.
    state_path = os.path.join(folder, STATE_FILE)
    if name in SAVED_MODEL_NAMES or not os.path.isfile(state_path):
        raise FormatError(f"Their values are in a checkpoint, and {prefix + '.index'!r} is missing.")
    index = _latest_index(graph.files.open(state_path))
    notes.append(f"Read its variables from the latest checkpoint in its folder, {index!r}.")
    return index
