"""Replaces the weights at a path, so that a reader finds the old ones or the new ones at every moment.

A path stands for the file there, or if there is none, for the sharded set whose index is beside it.
"""

import contextlib
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bridge._files.access import OpenFiles
from bridge._files.drafts import Draft, drafts_in, hidden_path, sync_names, taking_turns
from bridge._files.folders import INDEX_SUFFIX
from bridge._files.shards import weight_map
from bridge.core.errors import FormatError


def _index_of(path: Path) -> Path:
    return path.with_name(path.name + INDEX_SUFFIX)


def _shards_in_use(path: Path) -> set[str]:
    with contextlib.suppress(FileNotFoundError, FormatError), contextlib.closing(OpenFiles(False)) as files:
        return {os.path.normpath(name) for name in weight_map(files.open(str(_index_of(path)))).values()}
    return set()


def _shard_names(path: Path, count: int, mark: str = "") -> list[str]:
    return [f"{path.stem}-{number:05}-of-{count:05}{mark}{path.suffix}" for number in range(1, count + 1)]


@contextlib.contextmanager
def _removing_unused(path: Path, new_names: Sequence[str]) -> Iterator[set[str]]:
    """However the block ends, removes the old and new shards that the index does not name by then."""
    # An index may name any file, and only those that are named as this path's shards are ours to remove.
    is_ours = re.compile(
        rf"{re.escape(path.stem)}-\d+-of-\d+(\.[0-9a-f]{{8}})?{re.escape(path.suffix)}"
    ).fullmatch
    with taking_turns(path.parent):
        old_names = _shards_in_use(path)
        try:
            yield old_names
        finally:
            for name in {*filter(is_ours, old_names), *new_names} - _shards_in_use(path):
                path.with_name(name).unlink(missing_ok=True)


def replace_with_file(path: Path, draft: Draft, target: Path) -> None:
    """`target` is where the path leads, if it is a link."""
    with _removing_unused(path, []) as old_names:
        draft.put_at(target)
        sync_names(target.parent)
        if old_names:
            _index_of(path).unlink()


def _put_index(path: Path, names: Sequence[str], shard_of: Mapping[str, int], total_size: int) -> None:
    index = {
        "metadata": {"total_size": total_size},
        "weight_map": {tensor: names[shard] for tensor, shard in shard_of.items()},
    }
    with drafts_in(path.parent, 1) as (draft,):
        with draft.writing() as file:
            file.write(json.dumps(index, indent=2).encode() + b"\n")
        sync_names(path.parent)
        draft.put_at(_index_of(path))
    sync_names(path.parent)


def _link_over(source: Path, path: Path) -> None:
    link = hidden_path(path.parent)
    try:
        os.link(source, link)
        link.replace(path)
    finally:
        link.unlink(missing_ok=True)


def replace_with_shards(
    path: Path, drafts: Sequence[Draft], shard_of: Mapping[str, int], total_size: int
) -> None:
    names = _shard_names(path, len(drafts))
    spare_names = _shard_names(path, len(drafts), f".{secrets.token_hex(4)}")
    with _removing_unused(path, names + spare_names) as old_names:
        # While the old set holds the usual names, the new one takes over under spare ones.
        first_names = names if old_names.isdisjoint(names) else spare_names
        for draft, name, usual_name in zip(drafts, first_names, names, strict=True):
            draft.put_at(path.with_name(name), like=path.with_name(usual_name))
        _put_index(path, first_names, shard_of, total_size)
        path.unlink(missing_ok=True)
        if first_names is spare_names:
            # The new set is in place. If this fails, as it does without hard links, it keeps the spare names.
            with contextlib.suppress(OSError):
                for spare_name, name in zip(spare_names, names, strict=True):
                    _link_over(path.with_name(spare_name), path.with_name(name))
                _put_index(path, names, shard_of, total_size)
        sync_names(path.parent)
