"""The three ways in which PyTorch has laid out a file: a zip archive, a run of pickles, and a tar archive."""

import mmap
import struct
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bridge._files.access import File, truncated
from bridge._files.archives import Archive
from bridge._files.budgets import Budget, expansion_budget
from bridge._files.pytorch.scripts import ScriptClasses
from bridge._files.pytorch.stand_ins import StandIn
from bridge._files.pytorch.storages import Record, Storage
from bridge._files.pytorch.unpickling import count, counts, expecting, unpickled, word
from bridge._files.reporting import quoted
from bridge.core.errors import FormatError

_MAGIC_NUMBER, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_TAR_BLOCK = 512
_TAR_MEMBERS = ("storages", "tensors", "pickle")
# A member by which each of PyTorch's other archives is known.
_OTHER_ARCHIVES = {
    "model.json": "TorchScript from before PyTorch 1.3",
    ".data/extern_modules": "an archive of torch.package",
    "archive_format": "a program from torch.export",
}


@dataclass
class Saved:
    """All that a file holds."""

    expansion: Budget
    root: Any = None
    constants: Any = ()  # Those of TorchScript's code.
    records: dict[str, Record] = field(default_factory=dict)
    pickle_bytes: int = 0
    big_endian: bool = False  # The older layouts are little-endian, whichever machine wrote them.
    script_classes: ScriptClasses | None = None

    def storage(self, key: str, kind: StandIn, length: object) -> Storage:
        storage = Storage(kind.origin[1], count(length))
        storage.record = self.records.setdefault(key, storage.record)
        return storage


def saved_in(file: File) -> Saved:
    saved = Saved(expansion_budget(file.size))
    with expecting("The file"):
        if file.start.startswith(b"PK"):
            _read_zip(file, saved)
        elif file.start[257:262] == b"ustar":
            _read_tar(file, saved)
        else:
            _read_pickles(file, saved)
    return saved


def _root_of(archive: Archive) -> str:
    """The folder that holds everything. It has the name under which the file was first saved."""
    roots = [name.removesuffix("data.pkl") for name in archive.members if f"/{name}".endswith("/data.pkl")]
    root = min(roots, key=len, default=None)
    if root is None or root.count("/") > 1:
        for name in archive.members:
            if kind := _OTHER_ARCHIVES.get(name.partition("/")[2]):
                raise FormatError(
                    f"This is {kind}, which bridge does not read. Save its state_dict with torch.save."
                )
    if root is None:
        raise FormatError("The zip archive has no data.pkl.")
    if sum(other.count("/") == root.count("/") for other in roots) > 1:
        raise FormatError("The zip archive holds several models. Unpack it first.")
    return root


def _read_zip(file: File, saved: Saved) -> None:
    archive = Archive(file)
    if archive.bytes_before:
        raise FormatError(
            "The file holds several archives in a row, as a shard of torch.distributed.checkpoint does. "
            "Load it in PyTorch, and save it with one call of torch.save."
        )
    root = _root_of(archive)
    # Each byte of a pickle can become an object, so it may expand far less than values may.
    inflation = Budget(
        (1 << 20) + 4 * file.size,
        "The pickle would expand past the limit of 1 MiB plus 4 times the file's size.",
    )

    def member(name: str, budget: Budget) -> bytes | None:
        if root + name not in archive.members:
            return None
        budget.spend(archive.members[root + name].file_size)
        return archive.read(root + name)

    def look_up(folder: str, identifier: Any) -> Storage:
        _, kind, key, location, length = identifier
        name = f"{folder}/{word(key)}"
        storage = saved.storage(name, kind, length)
        if storage.record.data is None and location != "meta":
            # PyTorch can be told to write no checksums.
            has_checksum = root + name in archive.members and archive.members[root + name].CRC != 0
            storage.record.data = archive.storage(root + name, has_checksum)
        return storage

    def objects_in(folder: str) -> Any:
        data = member(f"{folder}.pkl", inflation)
        if data is None:
            return ()
        saved.pickle_bytes += len(data)
        return unpickled(data, 0, partial(look_up, folder))[0]

    byte_order = member("byteorder", inflation)
    if byte_order not in (None, b"little", b"big"):
        raise FormatError("The file is corrupt: its byte order is neither little nor big.")
    saved.big_endian = byte_order == b"big"
    saved.root, saved.constants = objects_in("data"), objects_in("constants")
    saved.script_classes = ScriptClasses(partial(member, budget=saved.expansion))
    for name, listing in archive.members.items():
        key = name.removeprefix(root)
        if key.startswith(("data/", "constants/")) and key not in saved.records:
            saved.records[key] = Record(listing.file_size)


def _numbers_at(data: mmap.mmap, position: int, how_many: int) -> tuple[tuple[int, ...], int]:
    """Some 64-bit numbers, and where they end."""
    end = position + 8 * how_many
    if end > len(data):
        raise truncated("a header", end, len(data))
    return struct.unpack_from(f"<{how_many}Q", data, position), end


def _place(file: File, data: mmap.mmap, position: int, storage: Storage) -> int:
    """Finds a storage's bytes, which follow their number of elements. Returns where they end."""
    if storage.element is None:
        raise FormatError(f"The size of the elements of a {quoted(storage.kind)} is unknown.")
    (length,), start = _numbers_at(data, position, 1)
    storage.record.data = file.span(start, length * storage.width)
    return start + length * storage.width


def _read_pickles(file: File, saved: Saved) -> None:
    storages: dict[str, Storage] = {}

    def look_up(identifier: Any) -> object:
        if word(identifier[0]) == "module":  # A class, and then its source code.
            return identifier[1]
        _, kind, key, _, length, view = identifier
        storage = saved.storage(word(key), kind, length)
        storages.setdefault(word(key), storage)
        return storage if view is None else storage.view(count(view[1]), count(view[2]))

    with file.map() as data:
        magic_number, position = unpickled(data)
        version, position = unpickled(data, position)
        if (magic_number, version) != (_MAGIC_NUMBER, _VERSION):
            raise FormatError("The file is corrupt: it does not start with PyTorch's number and version.")
        _machine, position = unpickled(data, position)
        saved.root, saved.pickle_bytes = unpickled(data, position, look_up)
        keys, position = unpickled(data, saved.pickle_bytes)
        for key in keys:
            storage = storages.pop(word(key))
            position = _place(file, data, position, storage)
            if storage.record.data is None or storage.record.data.nbytes != storage.nbytes:
                raise FormatError(f"The file is corrupt: the storage {quoted(word(key))} has two sizes.")
    if storages:
        raise FormatError(f"The file is corrupt: the storage {quoted(next(iter(storages)))} is missing.")
    if position < file.size:  # As when torch.save was called several times on one open file.
        saved.records["the end of the file"] = Record(file.size - position)


def _tar_members(data: mmap.mmap) -> dict[str, int]:
    """Where each starts. Extended headers are skipped, since some make `tarfile` take quadratic time."""
    import tarfile

    starts: dict[str, int] = {}
    position = 0
    while not all(name in starts for name in _TAR_MEMBERS):
        try:
            header = tarfile.TarInfo.frombuf(data[position : position + _TAR_BLOCK], "utf-8", "replace")
        except tarfile.TarError as error:
            raise FormatError(f"The tar archive is truncated or corrupt: {error}.") from None
        starts[header.name] = position + _TAR_BLOCK
        position += _TAR_BLOCK + count(header.size) + -header.size % _TAR_BLOCK
    return starts


def _read_tar(file: File, saved: Saved) -> None:
    objects: dict[str, Any] = {}
    with file.map() as data:
        starts = _tar_members(data)
        how_many, position = unpickled(data, starts["storages"])
        for _ in range(how_many):
            (key, _, kind), position = unpickled(data, position)
            (length,), _ = _numbers_at(data, position, 1)
            storage = objects[str(count(key))] = saved.storage(str(key), kind, length)
            position = _place(file, data, position, storage)
        for key, whole, offset, length in unpickled(data, position)[0]:
            objects[str(count(key))] = objects[str(count(whole))].view(count(offset), count(length))

        how_many, position = unpickled(data, starts["tensors"])
        for _ in range(how_many):
            (key, storage_key, _), position = unpickled(data, position)
            (rank,), position = _numbers_at(data, position, 1)
            rank &= 0xFFFFFFFF
            numbers, position = _numbers_at(data, position, 2 * rank + 1)
            on = None if storage_key is None else objects[str(count(storage_key))]
            layout = (numbers[-1], counts(numbers[:rank]), numbers[rank:-1])
            objects[str(count(key))] = StandIn(("torch._utils", "_rebuild_tensor"), (on, *layout))

        def look_up(identifier: Any) -> object:  # A tuple is a class, and then its source code.
            return identifier[0] if type(identifier) is tuple else objects[word(identifier)]

        saved.root, end = unpickled(data, starts["pickle"], look_up)
    saved.pickle_bytes = end - starts["pickle"]
