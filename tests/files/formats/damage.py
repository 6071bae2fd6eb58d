"""Makes files to damage, and damages them. BRIDGE_FUZZ_ROUNDS and BRIDGE_FUZZ_SEED vary the fuzzing."""

import io
import zipfile

from files.formats.pickles import zipped
from files.graphs.wire import test_wire_fuzz
from files.graphs.wire.protos import field

ROUNDS, SEED = test_wire_fuzz.ROUNDS // 8, test_wire_fuzz.SEED


def onnx_file(*graph):
    return field(1, 8) + field(2, b"test") + field(7, b"".join(graph))


def onnx_tensor(dims, data_type, *values):
    return field(
        5, b"".join([*(field(1, each) for each in dims), field(2, data_type), field(8, b"w"), *values])
    )


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data))
        while (
            not any(data[max(at - 4, 0) : at + 1]) and rng.random() < 0.98
        ):  # Padding is of little interest.
            at = rng.randrange(len(data))
        if rng.random() < 0.8:
            data[at] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256), data[at] ^ 1, rng.choice(data)])
        else:
            data[at : at + rng.randint(0, 8)] = data[rng.randrange(len(data)) :][: rng.randint(1, 8)]
    return bytes(data)


def fuzzed(rng, data):
    """Most damage to an archive goes inside a member, where the checksum does not catch it."""
    if not data.startswith(b"PK") or rng.random() < 0.1:
        return mutated(rng, data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    member = rng.choice([member for member in members if member.endswith(("data.pkl", ".h5"))])
    return zipped(members | {member: mutated(rng, members[member])})
