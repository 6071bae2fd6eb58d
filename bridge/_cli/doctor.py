"""Try every route and dtype among the installed frameworks."""

import argparse
import json
import platform
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy

import bridge
from bridge._cli import doctor_cuda
from bridge._cli.installed import import_frameworks
from bridge._cli.table import columns
from bridge._convert.convert import as_tensor
from bridge._frameworks import adapter
from bridge.core.dtype import in_numpy
from bridge.core.dtype_table import FLOAT8, STANDARD

DTYPES = (*STANDARD, "bfloat16", *FLOAT8, "float4_e2m1fn", "int4", "uint4", "int2", "uint2")
ACTIONS = ("share", "copy", "refuse", "fail")


class Trial(NamedTuple):
    source: str
    target: str
    dtype: str
    action: str
    reason: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print every trial, with its reason, as JSON")


def _outcome(source: object, target: str, values: bytes) -> tuple[str, str]:
    route = bridge.explain(source, target)
    if route.action == "refuse":
        return route.action, route.reason
    result = bridge.to(source, target)
    try:
        after = as_tensor(result)
    except Exception as error:  # That is a fault of the route out of the target, which has its own trial.
        return route.action, f"{route.reason}; the result could not be read back to check it: {error!r}"
    if bridge.to(after, "numpy").tobytes() != values:
        return "fail", "the values changed"
    if route.zero_copy != (result is source or as_tensor(source).data_ptr == after.data_ptr):
        return "fail", f"the plan was to {route.action}, and the addresses disagree"
    return route.action, route.reason


def _as_held_by(framework: str, values: Any) -> Any:
    """With x64 off, JAX holds 32-bit types in place of the 64-bit ones."""
    if framework != "jax":
        return values
    return values.astype(sys.modules["jax"].dtypes.canonicalize_dtype(values.dtype))


def _trial(source: str, tensor: object, target: str, values: Any) -> Trial:
    try:
        outcome = _outcome(tensor, target, _as_held_by(target, values).tobytes())
    except Exception as error:
        outcome = "fail", repr(error)
    return Trial(source, target, values.dtype.name, *outcome)


def _trials(frameworks: list[str], name: str) -> Iterable[Trial]:
    """Each source is made from NumPy. Where that route fails, those from the source are left untried."""
    if in_numpy(bridge.dtype(name)) is None:
        return
    values = numpy.asarray(bridge.zeros((2, 4), name))
    values[...] = [[1, 0, 0, 1], [0, 1, 1, 1]]
    for source in frameworks:
        making = _trial("numpy", values, source, values)
        if making.action == "fail":
            reason = f"no {source} tensor could be made to try it with"
            yield from (Trial(source, target, name, "untried", reason) for target in frameworks)
        elif making.action != "refuse" and _as_held_by(source, values).dtype == values.dtype:
            tensor = bridge.to(values, source)
            yield from (_trial(source, tensor, target, values) for target in frameworks)


def _routes_of(name: str) -> dict[str, str]:
    """How its adapter reads and receives tensors in this installation."""
    try:
        routes: dict[str, str] = adapter(name).routes()
    except Exception as error:
        return {"read": f"fails: {error!r}", "receive": "fails"}
    return routes


def _verdicts(trials: list[Trial]) -> Iterable[str]:
    """Dtypes that fail on one route for one reason share a line."""
    dtypes = defaultdict(list)
    for trial in trials:
        if trial.action == "fail":
            dtypes[f"FAILED {trial.source} to {trial.target}", trial.reason].append(trial.dtype)
        elif trial.action == "untried" and trial.target == "numpy":
            dtypes[f"Not tried from {trial.source}", trial.reason].append(trial.dtype)
    return (f"{what}, {', '.join(names)}: {reason}" for (what, reason), names in dtypes.items())


def _tables(frameworks: list[str], trials: list[Trial]) -> Iterable[str]:
    tally = Counter((trial.source, trial.target, trial.action) for trial in trials)
    routes = [
        [
            source,
            *("/".join(str(tally[source, target, action]) for action in ACTIONS) for target in frameworks),
        ]
        for source in frameworks
    ]
    yield f"Dtypes that {'/'.join(ACTIONS)}, on a dense and aligned tensor:"
    yield columns([["from \\ to", *frameworks], *routes])

    from_numpy = {(trial.dtype, trial.target): trial.action for trial in trials if trial.source == "numpy"}
    dtypes = [[name, *(from_numpy.get((name, target), "-") for target in frameworks)] for name in DTYPES]
    yield "From NumPy, by dtype:"
    yield columns([["", *frameworks], *dtypes])

    yield "\n".join(_verdicts(trials)) or "No failures."


def run(arguments: argparse.Namespace) -> int:
    doctor_cuda.prepare_environment()
    found, missing = import_frameworks()
    versions = {"python": platform.python_version(), **{name: found[name].__version__ for name in found}}
    trials = [trial for name in DTYPES for trial in _trials(list(found), name)]
    adapters = {name: _routes_of(name) for name in found}
    cuda = doctor_cuda.examine(found)
    if arguments.json:
        report = {"versions": versions, "missing": missing, "adapters": adapters, "cuda": cuda.as_json()}
        print(json.dumps({**report, "routes": [trial._asdict() for trial in trials]}, indent=1))
    else:
        taken = [(name, routes["read"], routes["receive"]) for name, routes in adapters.items()]
        print(
            columns([*versions.items(), *missing.items()]),
            columns([("adapter", "reads through", "receives through"), *taken]),
            *_tables(list(found), trials),
            cuda,
            sep="\n\n",
        )
    return int(cuda.failed or any(trial.action == "fail" for trial in trials))
