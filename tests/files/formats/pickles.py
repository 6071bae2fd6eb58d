"""Writes PyTorch's files opcode by opcode, for what today's PyTorch does not write."""

import io
import pickle
import struct
import tarfile
import zipfile

import numpy

VALUES = numpy.arange(6, dtype="float32")


class Raw(bytes):
    """Opcodes that leave one object on the stack."""


def spelled(value):
    """Bytes become a string of Python 2."""
    if isinstance(value, Raw):
        return value
    if isinstance(value, bytes):
        return Raw(b"T" + struct.pack("<i", len(value)) + value)
    if isinstance(value, tuple):
        return Raw(b"(" + b"".join(map(spelled, value)) + b"t")
    if isinstance(value, list):
        return Raw(b"](" + b"".join(map(spelled, value)) + b"e")
    if isinstance(value, dict):
        return Raw(b"}(" + b"".join(spelled(key) + spelled(item) for key, item in value.items()) + b"u")
    return Raw(pickle.dumps(value, 2)[2:-1])


def name(dotted):
    module, _, last = dotted.rpartition(".")
    return Raw(f"c{module}\n{last}\n".encode())


def call(dotted, *arguments, state=None):
    return Raw(name(dotted) + spelled(arguments) + b"R" + (b"" if state is None else spelled(state) + b"b"))


def persistent(identifier):
    return Raw(spelled(identifier) + b"Q")


def storage(*view, key="0", length=6, kind="torch.FloatStorage"):
    """The format before zip has one more field, which describes a view or is None."""
    return persistent(("storage", name(kind), key, "cuda:0", length, *view))


def tensor(shape=(2, 3), strides=(3, 1), offset=0, on=None, bits=None):
    arguments = (on or storage(), offset, shape, strides, False, call("collections.OrderedDict"))
    return call("torch._utils._rebuild_tensor_v2", *arguments, *([bits] if bits else []))


def pickled(value):
    return b"\x80\x02" + spelled(value) + b"."


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    return buffer.getvalue()


def zip_file(value, members=(), compression=zipfile.ZIP_STORED):
    every = {"data.pkl": pickled(value), "data/0": VALUES.tobytes(), "version": b"3\n", **dict(members)}
    return zipped({f"root/{member}": data for member, data in every.items()}, compression)


def counted(values):
    return struct.pack("<q", values.size) + values.tobytes()


def legacy_file(value, keys=("0",)):
    parts = (0x1950A86A20F9469CFC6C, 1001, {b"little_endian": True}, value, list(keys))
    return b"".join(map(pickled, parts)) + counted(VALUES) * len(keys)


def tar_file():
    """A matrix, and a vector on a view of its storage."""

    def described(key, on, shape, strides, offset):
        numbers = struct.pack(f"<i4x{2 * len(shape) + 1}q", len(shape), *shape, *strides, offset)
        return pickled((key, on, name("torch.FloatTensor"))) + numbers

    members = {
        "sys_info": pickled({"protocol_version": 1000, "little_endian": True}),
        "pickle": pickled({"matrix": persistent("20"), "vector": persistent("21")}),
        "tensors": pickled(2) + described(20, 10, (2, 3), (3, 1), 0) + described(21, 11, (2,), (2,), 1),
        "storages": pickled(1)
        + pickled((10, "cpu", name("torch.FloatStorage")))
        + counted(VALUES)
        + pickled([(11, 10, 2, 4)]),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for member, data in members.items():
            header = tarfile.TarInfo(member)
            header.size, header.mtime = len(data), 1.5  # A fraction needs an extended header.
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()
