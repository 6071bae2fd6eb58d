import errno
import fnmatch
import json
import os
import sys

import numpy
import pytest
import safetensors.torch
import torch
from files.graphs.wire.protos import ONE, const, dense, field, floats, node, placeholder, tensor
from files.parsers.builders import Checkpoint, as_lists
from support.process import run_python

import bridge
from bridge._cli import main, models
from bridge.core.dtype_table import ROWS

GRAPH = (
    placeholder("x", 1, (-1, 3))
    + const("dense/w", dense(numpy.arange(8, dtype="int16").reshape(2, 4)))
    + const("odd", tensor("float32", (3,), field(5, floats(0.1, numpy.nan, -numpy.inf))))
    + const("z", dense(numpy.array(1 + 2j, "complex64")))
    + const("words", tensor("string", (2,), field(8, b"a\n"), field(8, b"\xff")))
)
HUGE = const("huge", tensor("float32", (2**25, 2**25), field(5, floats(2))))


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()

    return run


def test_show_prints_tables(saved):
    assert run_python("-m", "bridge", "show", saved(GRAPH)).stdout.splitlines() == [
        "input  dtype     shape",
        "x      DT_FLOAT  [?,3]",
        "",
        "constant  dtype         shape  bytes  values",
        "dense/w   DT_INT16      [2,4]  16     0 1 2 3 4 5 ...",
        "odd       DT_FLOAT      [3]    12     0.1 nan -inf",
        "z         DT_COMPLEX64  []     8      [1.0, 2.0]",
        r"words     DT_STRING     [2]    3      'a\n' '\\xff'",
    ]


def test_show_prints_strict_json(saved, command):
    shown = json.loads(command("show", saved(GRAPH), "--json").out, parse_constant=pytest.fail)
    assert shown["inputs"] == [{"name": "x", "dtype": "DT_FLOAT", "shape": [-1, 3]}]
    assert shown["constants"][1] == {
        "name": "odd",
        "dtype": "DT_FLOAT",
        "shape": [3],
        "size": 3,
        "nbytes": 12,
        "values": [0.1, "nan", "-inf"],
    }


def test_show_expands_no_broadcast(saved, command):
    strings = const("s", tensor("string", (2**20, 2**20), field(8, b"ab")))
    numbers, words = json.loads(command("show", saved(HUGE + strings), "--json").out)["constants"]
    assert (numbers["nbytes"], numbers["values"]) == (2**52, [2] * 6)
    assert (words["nbytes"], words["values"]) == (2**41, ["ab"] * 6)


def test_text_from_the_file_cannot_drive_the_terminal(saved, command, tmp_path):
    hostile = "\x1b[2J\n\u202e\x9b"
    path = saved(
        placeholder(hostile, 77, ())
        + const(hostile, tensor("string", (), field(8, hostile)))
        + const(hostile * 2, tensor("variant", ()))
    )
    bridge.save(other := tmp_path / "m.safetensors", {hostile: 1}, metadata={hostile: hostile})
    for arguments in (
        ("show", path),
        ("show", path, "--json"),
        ("inspect", other),
        ("diff", path, path),
        ("export", path, tmp_path / "out.npz"),
    ):
        printed = "".join(command(*arguments))
        assert r"\x1b[2J\n" in printed
        assert printed.replace("\n", "").isprintable()


def test_a_bad_file_is_one_line_of_error(saved, command):
    printed = command("show", saved(GRAPH[:-1]), status=1)
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert "node 'words': The data is truncated" in printed.err


@pytest.fixture
def every_dtype(saved):
    graph = b""
    for row in ROWS:
        if row.tf_enum:
            name, bits = row.name, row.bits
            content = field(4, bytes([1, 0, 0] * ((bits + 7) // 8)))
            graph += const(name, tensor(name, (3, 1), content)) + const(f"{name}/splat", tensor(name, (2, 2)))
    scalar_and_empty = const("scalar", ONE) + const("empty", tensor("float32", (0, 2)))
    return saved(graph + scalar_and_empty + const("string", tensor("string", ())))


def test_show_takes_every_dtype(every_dtype, command):
    shown = json.loads(command("show", every_dtype, "--json").out)["constants"]
    assert [entry["name"] for entry in shown] == list(bridge.load_constants(every_dtype))


@pytest.mark.parametrize(
    ("suffix", "load", "not_held"),
    [
        (".npz", numpy.load, ["bfloat16*", "float8*", "float4*", "*int[24]", "*int[24]/*"]),
        (
            ".safetensors",
            safetensors.torch.load_file,
            ["complex128*", "*b11*", "float4*", "*int[24]", "*int[24]/*"],
        ),
    ],
)
def test_export_saves_every_weight_or_fails(every_dtype, command, tmp_path, suffix, load, not_held):
    out = tmp_path / f"out{suffix}"
    assert "'int4' (int4)" in command("export", every_dtype, out, status=1).err
    assert not out.exists()
    printed = command("export", every_dtype, out, *(f"--exclude={pattern}" for pattern in not_held))
    assert "Left out 'string'" in printed.err
    loaded, constants = bridge.to(dict(load(out)), "numpy"), bridge.load_constants(every_dtype)
    excluded = {name for pattern in not_held for name in fnmatch.filter(constants, pattern)}
    assert loaded.keys() == constants.keys() - excluded - {"string"}
    for name, theirs in loaded.items():
        ours = numpy.asarray(constants[name])
        assert (theirs.dtype, theirs.shape, theirs.tobytes()) == (ours.dtype, ours.shape, ours.tobytes())


def test_export_of_bfloat16_to_npz_names_the_weights_and_a_format(command, tmp_path):
    bridge.save(source := tmp_path / "m.safetensors", {"w": numpy.ones(2), "n": 1}, dtype="bfloat16")
    error = command("export", source, tmp_path / "out.npz", status=1).err
    assert ("'w' (bfloat16)" in error, "save as .safetensors" in error) == (True, True)
    assert list(tmp_path.iterdir()) == [source]
    command("export", source, tmp_path / "out.npz", "--dtype", "float32")
    assert as_lists(dict(numpy.load(tmp_path / "out.npz"))) == {"w": [1, 1], "n": 1}


def test_export_fails_for_a_weight_that_cannot_be_read(command, tmp_path):
    numpy.savez(tmp_path / "m", w=[1], config={"a": 1})
    arguments = "export", tmp_path / "m.npz", tmp_path / "out.npz"
    assert "Cannot read 'config'" in command(*arguments, status=1).err
    assert command(*arguments, "--exclude", "config").out.startswith("Saved 1 of 1 tensors")


def test_export_chooses_casts_and_shards(command, tmp_path):
    tensors = {name: numpy.ones(256, "float32") for name in ("enc.a", "enc.b", "enc.bias", "dec.a", "x[0]")}
    bridge.save(source := tmp_path / "m.safetensors", tensors, metadata={"k": "v"}, max_shard_bytes=2000)
    out = tmp_path / "out/model.safetensors"
    options = "--include=enc.* --include=x[0] --exclude=*bias --dtype=bfloat16 --max-shard-size=1KiB".split()  # noqa: SIM905
    assert (
        command("export", source, out, *options).out
        == f"Saved 3 of 5 tensors to {str(out)!r}, in 2 shards.\n"
    )
    with bridge.open(out.parent) as weights:
        assert (list(weights), weights.metadata) == (["enc.a", "enc.b", "x[0]"], {"k": "v"})
        assert weights["enc.a"].dtype.name == "bfloat16"
    assert "No name matches 'encoder*'" in command("export", source, out, "--include=encoder*", status=1).err
    assert "flaot" in command("export", source, out, "--dtype=flaot", status=1).err


def test_export_writes_a_long_broadcast_in_pieces(saved, command, tmp_path):
    out = tmp_path / "out.safetensors"
    command("export", saved(const("a", tensor("int8", (3, 2**20 + 1), field(7, 5)))), out)
    assert torch.equal(safetensors.torch.load_file(out)["a"], torch.full((3, 2**20 + 1), 5, dtype=torch.int8))


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_a_failed_export_leaves_the_old_file(saved, command, tmp_path, monkeypatch, suffix):
    def fail(_descriptor):
        raise OSError(errno.EIO, "The disk failed")

    out = tmp_path / "exports" / f"out{suffix}"
    out.parent.mkdir()
    out.write_bytes(b"old")
    assert f"need {2**52} bytes" in command("export", saved(HUGE), out, status=1).err
    monkeypatch.setattr(os, "fsync", fail)
    assert "The disk failed" in command("export", saved(GRAPH), out, status=1).err
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], b"old")


def test_export_refuses_an_unknown_suffix(saved, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["export", str(saved(GRAPH)), str(tmp_path / "out.pt")])
    assert "must end in .safetensors or .npz" in capsys.readouterr().err


def test_export_refuses_a_folder(saved, tmp_path, capsys):
    (tmp_path / "out.npz").mkdir()
    with pytest.raises(SystemExit):
        main(["export", str(saved(GRAPH)), str(tmp_path / "out.npz")])
    assert "out.npz' is a folder" in capsys.readouterr().err


@pytest.fixture
def trained(tmp_path):
    """A graph with a constant and a variable that have one name."""
    (tmp_path / "m.meta").write_bytes(const("c", ONE) + node("w", "VariableV2"))
    Checkpoint().add("w", numpy.arange(2, dtype="int8")).add("c", numpy.array(5.0)).write(tmp_path / "m")
    return tmp_path / "m.meta"


def test_show_adds_the_variables(trained, command):
    variables = [
        "variable  dtype      shape  bytes  values",
        "c         DT_DOUBLE  []     8      5.0",
        "w         DT_INT8    [2]    2      0 1",
    ]
    graph = [
        "No inputs.",
        "",
        "constant  dtype     shape  bytes  values",
        "c         DT_FLOAT  []     4      1.0",
    ]
    assert command("show", trained).out.splitlines() == [*graph, "", *variables]
    assert command("show", trained.with_suffix("")).out.splitlines() == variables
    assert list(json.loads(command("show", trained, "--json").out)) == ["inputs", "constants", "variables"]


def test_show_lists_the_arrays_of_numpy(tmp_path, command):
    numpy.savez(tmp_path / "m", w=numpy.arange(8, dtype=">i2").reshape(2, 4).T, words=["é", "a\n"])
    assert command("show", tmp_path / "m.npz").out.splitlines() == [
        "tensor  dtype   shape  bytes  values",
        "w       int16   [4,2]  16     0 4 1 5 2 6 ...",
        r"words   string  [2]    16     'é' 'a\n'",
    ]


def test_export_adds_the_variables_and_loses_none(trained, command, tmp_path):
    printed = command("export", trained, tmp_path / "out.safetensors")
    assert printed.out.startswith("Saved 1 of 1 constants and 2 of 2 variables to")
    assert printed.err == "A constant is called 'c', so the variable is 'c/variable'.\n"
    assert as_lists(bridge.load(tmp_path / "out.safetensors")) == {"c": 1, "c/variable": 5, "w": [0, 1]}


def test_a_graph_without_its_checkpoint_gives_its_constants_and_a_note(trained, command, tmp_path):
    trained.with_suffix(".index").unlink()
    for arguments in (("show", trained), ("export", trained, tmp_path / "out.npz")):
        assert "The graph has variables ('w')" in command(*arguments).err
    assert as_lists(bridge.load(tmp_path / "out.npz")) == {"c": 1}


def test_the_commands_verify_unless_told_not_to(trained, command, tmp_path):
    trained.with_suffix(".data-00000-of-00001").write_bytes(bytes(10))
    for arguments in (("show", trained), ("export", trained, tmp_path / "out.npz")):
        assert "checksum" in command(*arguments, status=1).err
        command(*arguments, "--no-verify")


def test_export_may_replace_the_file_that_it_reads(trained, command, tmp_path):
    out = tmp_path / "out.safetensors"
    command("export", trained.with_suffix(""), out)
    assert command("export", out, out).out.startswith("Saved 2 of 2 tensors")
    assert as_lists(bridge.load(out)) == {"c": 5, "w": [0, 1]}


def test_a_bar_shows_on_a_terminal_for_long_work(trained, command, tmp_path, monkeypatch):
    prefix = trained.with_suffix("")
    for is_terminal, seconds in ((True, 60), (False, 0), (True, 0)):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        monkeypatch.setattr(models, "SECONDS_BEFORE_PROGRESS", seconds)
        for arguments in (("export", prefix, tmp_path / "out.npz"), ("diff", prefix, prefix)):
            assert ("0%|" in command(*arguments).err) == (is_terminal and seconds == 0)


def test_inspect_reads_no_values(command, tmp_path):
    tensors = {"w": numpy.ones((1000, 3), "float32"), "step": 7}
    bridge.save(tmp_path / "m.npz", tensors, metadata={"format": "pt"})
    with open(tmp_path / "m.npz", "r+b") as file:
        file.seek(11_000)
        file.write(b"damage")
    assert "checksum" in command("show", tmp_path / "m.npz", status=1).err
    assert command("inspect", tmp_path / "m.npz").out.splitlines() == [
        "tensor  dtype    shape     bytes",
        "w       float32  [1000,3]  12,000",
        "step    int64    []        8",
        "",
        "In all: 2 tensors, 3,001 values, 12,008 bytes.",
        "",
        "metadata  value",
        "format    pt",
    ]
    listed = json.loads(command("inspect", tmp_path / "m.npz", "--json").out)
    assert listed["tensors"][1] == {"name": "step", "dtype": "int64", "shape": [], "size": 1, "nbytes": 8}
    assert listed["metadata"] == {"format": "pt"}


@pytest.fixture
def diff(command, tmp_path):
    def run(a, b, *options, status):
        bridge.save(tmp_path / "a.safetensors", a)
        numpy.savez_compressed(tmp_path / "b.npz", **b)
        return command("diff", tmp_path / "a.safetensors", tmp_path / "b.npz", *options, status=status).out

    return run


def test_diff_lists_each_difference(diff):
    ones = numpy.ones(2, "float32")
    a = {"same": ones, "near": ones * [1, 1.5], "cast": ones, "cut": ones, "old": ones}
    b = {"same": ones, "near": ones * [1, 2.0], "cast": ones.astype("f2"), "cut": ones[:1], "new": ones}
    assert diff(a, b, status=1).splitlines() == [
        "tensor  dtype               shape       absolute  relative  differs",
        "same    float32             [2]         0         0",
        "near    float64             [2]         0.5       0.25      values",
        "cast    float32 vs float16  [2]         0         0         dtype",
        "cut     float32             [2] vs [1]                      shape",
        "old     float32             [2]                             only in A",
        "new     float32             [2]                             only in B",
        "",
        "5 of 6 tensors differ.",
    ]
    choice = "--include=near", "--include=cast"
    for tolerance, status in (("--atol=0.5", 0), ("--atol=0.49", 1), ("--rtol=0.25", 0), ("--rtol=0.24", 1)):
        assert diff(a, b, *choice, tolerance, status=status).endswith("differ.\n" if status else "agree.\n")


@pytest.mark.parametrize(
    ("a", "b", "errors"),
    [
        ([numpy.nan, numpy.inf, 0.0], [numpy.nan, numpy.inf, -0.0], [0, 0]),
        ([numpy.nan], [1.0], ["inf", "inf"]),
        ([1.0], [numpy.inf], ["inf", "inf"]),
        ([1.0, 0.0], [0.0, 0.0], [1, "inf"]),
        ([2**62 + 1], [2**62], [1, 2**-62]),
        (numpy.int8([-128]), numpy.int8([127]), [255, 255 / 127]),
        (numpy.complex64([4j]), numpy.complex64([3]), [5, 5 / 3]),
        ([True, False], [True, True], [1, 1]),
        ([], [], [0, 0]),
        (numpy.arange(400_000, dtype="f4"), numpy.arange(400_000.0).clip(0, 399_997), [2, 2 / 399_997]),
    ],
)
def test_diff_measures_awkward_values(diff, a, b, errors):
    printed = diff({"w": numpy.array(a)}, {"w": b}, "--json", status=int(errors != [0, 0]))
    (row,) = json.loads(printed, parse_constant=pytest.fail)["tensors"]
    assert [row["absolute_error"], row["relative_error"]] == errors


def test_diff_counts_a_pair_of_4_bit_floats_as_two(command, tmp_path):
    pairs, other = tmp_path / "pairs.pt", tmp_path / "other.safetensors"
    torch.save({"w": torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}, pairs)
    command("export", pairs, other)
    command("diff", pairs, other, "--atol=0")
    bridge.save(other, {"w": torch.zeros(4)})
    assert "[8] vs [4]" in command("diff", pairs, other, "--atol=0", status=1).out


def test_trouble_is_one_line_and_no_traceback(trained, command, tmp_path, monkeypatch):
    def interrupt(_descriptor):
        raise KeyboardInterrupt

    (loop := tmp_path / "loop.npz").symlink_to("loop.npz")
    for path in (loop, loop / "inside.npz", tmp_path / f"{'n' * 300}.npz"):
        assert command("inspect", path, status=1).err.count("\n") == 1
        assert command("export", trained, path, status=1).err.count("\n") == 1
        assert command("diff", trained.with_suffix(""), path, status=2).err.count("\n") == 1
    monkeypatch.setattr(os, "fsync", interrupt)
    assert command("export", trained, tmp_path / "out.npz", status=130).err.endswith("Interrupted.\n")
