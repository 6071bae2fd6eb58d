"""Reads a sharded set through its index, such as model.safetensors.index.json. The shards have any format."""

from bridge._files.access import File
from bridge._files.entries import Contents
from bridge._files.json_objects import json_object
from bridge._files.registry import SHARD_INDEX, format_of
from bridge._files.reporting import error_in, listed, naming, quoted
from bridge.core.errors import FormatError


def weight_map(index: File) -> dict[str, str]:
    shard_of = json_object(index, 0, index.size, "index").get("weight_map")
    if not isinstance(shard_of, dict) or not all(isinstance(shard, str) for shard in shard_of.values()):
        raise FormatError("This JSON is not an index of shards, which has a 'weight_map' of names to files.")
    return shard_of


def _read_shard(shard: File) -> Contents:
    with naming(shard.path):
        found = format_of(shard)
        if found is SHARD_INDEX:
            raise FormatError("An index names this as a shard, but it is JSON.")
        return found.read(shard)


def read(file: File) -> Contents:
    shard_of = weight_map(file)
    files = {name: file.beside(name, any_link=True) for name in dict.fromkeys(shard_of.values())}
    # A writer replaces the index before it touches any shard that the old one names.
    if not file.is_still_at_its_path():
        raise FormatError("The set was replaced while it was being opened. Open it again.")
    shards = {shard: _read_shard(shard) for shard in dict.fromkeys(files.values())}

    whole = Contents(is_checked=all(contents.is_checked for contents in shards.values()))
    for shard, contents in shards.items():
        whole.metadata = contents.metadata | whole.metadata
        if unlisted := [name for name in (*contents.entries, *contents.refused) if name not in shard_of]:
            contents.notes.append(f"Left out the tensors that the index does not list: {listed(unlisted)}.")
        whole.notes += [f"shard {shard.path!r}: {note}" for note in contents.notes]
    for name, shard_name in shard_of.items():
        contents = shards[files[shard_name]]
        if name in contents.entries:
            whole.entries[name] = contents.entries[name]
        elif name in contents.refused:
            whole.refused[name] = contents.refused[name]
        else:
            raise error_in(files[shard_name].path, f"The index lists {quoted(name)} here, but it is missing.")
    return whole
