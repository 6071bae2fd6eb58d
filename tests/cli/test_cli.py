import json
import re
import statistics

import pytest

import bridge
from bridge._cli import bench, main, timing
from bridge._cli.installed import import_frameworks


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    monkeypatch.setattr(bench, "ROUNDS", 1)
    monkeypatch.setattr(timing, "SECONDS_PER_LAP", 1e-5)


def test_doctor_tries_every_route(capsys):
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    actions = {
        (trial["source"], trial["target"], trial["dtype"]): trial["action"] for trial in report["routes"]
    }
    assert {"python", "numpy", "torch", "jax", "tensorflow", "arrow", "onnxruntime", "mlx"} <= set(
        report["versions"]
    )
    assert actions["torch", "tensorflow", "bfloat16"] == "share"
    assert actions["jax", "mlx", "float32"] == "copy"
    assert (actions["numpy", "jax", "int64"], actions["jax", "torch", "int32"]) == ("copy", "copy")
    assert actions["numpy", "arrow", "complex64"] == "refuse"
    assert report["adapters"]["tensorflow"] == {"read": "C API (private)", "receive": "C API (private)"}
    assert not any("fails" in str(routes) for routes in report["adapters"].values())


def test_doctor_reports_a_route_that_changes_values(capsys, monkeypatch):
    convert = bridge.to
    monkeypatch.setattr(
        bridge, "to", lambda x, target: convert(bridge.zeros_like(x) if target == "mlx" else x, target)
    )
    assert main(["doctor"]) == 1
    printed = capsys.readouterr().out
    assert re.search("FAILED torch to mlx, .*int8.*: the values changed", printed)
    assert "From NumPy, by dtype" in printed


@pytest.fixture
def jax_takes_nothing(monkeypatch):
    convert = bridge.to
    monkeypatch.setattr(
        bridge, "to", lambda x, target, **options: 1 / 0 if target == "jax" else convert(x, target, **options)
    )


@pytest.mark.usefixtures("jax_takes_nothing")
def test_doctor_does_not_blame_the_routes_from_a_source_that_it_could_not_make(capsys):
    assert main(["doctor"]) == 1
    printed = capsys.readouterr().out
    assert "FAILED numpy to jax" in printed
    assert "FAILED jax to" not in printed
    assert printed.count("Not tried from jax") == 1


@pytest.mark.usefixtures("jax_takes_nothing")
def test_bench_goes_on_without_a_framework_that_fails(capsys):
    assert main(["bench"]) == 0
    printed = capsys.readouterr()
    assert ("Left out jax" in printed.err, "jax" in printed.out, "torch" in printed.out) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_bench_covers_the_installed_routes(capsys, options):
    assert main(["bench", *options]) == 0
    printed = capsys.readouterr().out
    routes = (
        [(r["source"], r["target"]) for r in json.loads(printed)]
        if options
        else [tuple(line.split()[:2]) for line in printed.splitlines()]
    )
    assert {("torch", "jax"), ("tensorflow", "numpy"), ("numpy", "arrow")} <= set(routes)


def test_the_mean_of_bench_is_that_of_the_twelve_routes(capsys, monkeypatch):
    def measure(source, target, _module):
        native = {"numpy": 1, "torch": 2, "jax": 4, "tensorflow": 8}.get(source, 1000)
        return {"source": source, "target": target, "bridge": 1, "native": native}

    monkeypatch.setattr(bench, "_measure", measure)
    assert main(["bench"]) == 0
    mean = statistics.geometric_mean([1, 2, 4, 8])
    assert re.search(f"mean of 12 routes .*: {mean:.1f}x", capsys.readouterr().out)


@pytest.mark.parametrize(("source", "target"), bench.TWELVE)
def test_our_side_of_each_of_the_twelve_routes_shares(source, target):
    ours, _, names = bench.contest(source, target, import_frameworks()[0][target])
    assert bridge.view(eval(ours, names)).data_ptr == bridge.view(names["x"]).data_ptr
