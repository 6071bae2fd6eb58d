"""Finds the file that a path stands for. Names are compared in lower case."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import closing, suppress

from bridge._files.access import OpenFiles
from bridge._files.registry import SHARD_INDEX, format_by_contents
from bridge._files.reporting import error_in, listed
from bridge.core.errors import FormatError

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
INDEX_SUFFIX = ".index.json"  # A sharded set's index has the name of the whole, and then this.

_INDEX = r"\.index(\.\w+)?\.json"
_SUFFIXES = (
    r"\.safetensors",
    r"\.(pt|pth|bin|ckpt|jit|pth\.tar)",
    r"\.(keras|h5|hdf5)",
    r"\.onnx",
    r"\.gguf",
    r"\.npz",
    r"\.npy",
)
# A folder stands for the file that matches the first of these that any does.
_PREFERRED = (
    *map(re.escape, SAVED_MODEL_NAMES),
    "checkpoint",
    # As in Hugging Face's libraries, a whole file comes before a sharded set of the same name.
    *(
        re.escape(name + suffix)
        for name in (
            "model.safetensors",
            "diffusion_pytorch_model.safetensors",
            "pytorch_model.bin",
            "diffusion_pytorch_model.bin",
        )
        for suffix in ("", INDEX_SUFFIX)
    ),
    rf".*\.safetensors{_INDEX}",
    r".*\.index",
    rf".*{_INDEX}",
    r".*\.weights\.json",
    *(f".*{suffix}" for suffix in _SUFFIXES),
    r".*\.(pb|pbtxt|meta)",
)
# What a trainer leaves beside a model.
_TRAINING_STATE = r"(training_args|optimizer|scheduler|scaler|rng_state)(_\d+)?\.(bin|pt|pth)"
_PART = r"-0*(\d+)-of-0*(\d+)(?=\.\w+$)"
_FORM = rf"(\.(fp16|bf16|fp32|weights|index|json|tar)|{'|'.join(_SUFFIXES)})(?=\.|$)"
_CONVERSIONS = ("onnx", "openvino")  # A hub's folders for the same model in another format.
_CHECKPOINT_SHARD = r"\.data-\d{5,}-of-\d{5,}$"
_MOST_FILES_OPENED = 100


def _names_in(folder: str) -> list[str]:
    """A link that leads nowhere counts, so that its error is not mistaken for an absence."""
    with os.scandir(folder) as found:
        return sorted(item.name for item in found if item.name[0] != "." and not os.path.isdir(item))


def _is_known_by_contents(path: str) -> bool:
    with suppress(FormatError, OSError), closing(OpenFiles(verify=False)) as files:
        return format_by_contents(files.open(path)) not in (None, SHARD_INDEX)
    return False


def _may_be_external_data(path: str) -> bool:
    return bool(re.search(r"(?<!pytorch_model)\.bin$", path.lower())) and not _is_known_by_contents(path)


def _candidates(folder: str, names: list[str]) -> list[str]:
    if any(name.lower().endswith(".onnx") for name in names):
        names = [name for name in names if not _may_be_external_data(os.path.join(folder, name))]
    names = [name for name in names if not re.fullmatch(_TRAINING_STATE, name.lower())] or names
    for pattern in _PREFERRED:
        if found := [name for name in names if re.fullmatch(pattern, name.lower())]:
            wholes = [name.removesuffix(INDEX_SUFFIX) for name in found]
            return [whole if whole in names else name for name, whole in zip(found, wholes, strict=True)]
    return [name for name in names[:_MOST_FILES_OPENED] if _is_known_by_contents(os.path.join(folder, name))]


def _file_in(folder: str) -> str:
    names = _names_in(folder)
    # The parts of one set count once.
    sets = {re.sub(_PART, "", name): name for name in reversed(_candidates(folder, names))}
    found = sorted(sets.values())
    if not found:
        inner = sorted(set(os.listdir(folder)) - set(names))
        raise error_in(
            folder,
            "The folder has no file of weights."
            + (f" It has {listed(names)}." if names else "")
            + (
                f" If they are in one of its folders, {listed(inner)}, give the path of that."
                if inner
                else ""
            ),
        )
    if len(found) > 1:
        raise error_in(folder, f"The folder has {listed(found)}. Give the path of one of them.")
    part = re.search(_PART, found[0])
    if part and part[2] != "1" and not found[0].lower().endswith(".gguf"):  # Only GGUF needs no index.
        raise error_in(folder, f"The folder has the shard {listed(found)}, but not its set's index.")
    return os.path.join(folder, found[0])


def file_for(path: str, notes: list[str]) -> str:
    """A folder, a checkpoint's prefix or shard, and the name of a sharded set each stand for another file."""
    if os.path.isdir(path):
        if not os.path.isfile(index := f"{path}.index"):
            return _file_in(path)
        with suppress(FormatError):
            file = _file_in(path)
            notes.append(f"Read this, and not the checkpoint {index!r}, whose prefix is the folder's name.")
            return file
        return index
    if not os.path.exists(path):
        if os.path.isfile(path + INDEX_SUFFIX):
            return path + INDEX_SUFFIX
        from bridge._files.checkpoints.locating import index_of

        return index_of(path) or path
    if shard := re.search(_CHECKPOINT_SHARD, path):
        if not os.path.isfile(index := f"{path[: shard.start()]}.index"):
            raise error_in(path, f"This is a shard of a checkpoint whose index, {index!r}, is missing.")
        return index
    return path


def _model_name(file_name: str) -> str:
    """A hub keeps one model in several formats and precisions, under names that differ only in these ways."""
    stem = re.sub(_FORM, "", re.sub(_PART, "", file_name.lower()))
    return re.sub(r"^(pytorch|tf|flax|openvino)_model$", "model", stem)


def _paths_to_depth_two(folder: str) -> Iterator[str]:
    for name in sorted(os.listdir(folder)):
        yield name
        with suppress(OSError):
            yield from (os.path.join(name, inner) for inner in _names_in(os.path.join(folder, name)))


def other_weights(folder: str, chosen: str, opened: Collection[str]) -> list[str]:
    """The files in a folder that seem to hold other weights than those that were read."""
    chosen = os.path.basename(chosen).lower()
    others = []
    for path in _paths_to_depth_two(folder):
        inner, name = os.path.split(path.lower())
        if os.path.join(folder, path) in opened or path[0] == "." or re.fullmatch(_TRAINING_STATE, name):
            continue
        if inner:
            is_the_same = inner in _CONVERSIONS and not chosen.endswith(".onnx")
        else:
            is_the_same = _model_name(name) == _model_name(chosen)
        if not is_the_same and re.fullmatch(f".*({'|'.join(_SUFFIXES)})", name):
            others.append(path)
    return others
