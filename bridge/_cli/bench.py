"""Time each route among the installed frameworks beside the target's own from_dlpack."""

import argparse
import contextlib
import itertools
import json
import math
import statistics
import sys
import warnings
from collections.abc import Mapping
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import bridge
from bridge._cli.installed import import_frameworks
from bridge._cli.table import columns
from bridge._cli.timing import best_seconds, readable

ROUNDS = 25
# The routes whose mean the README gives. bench/ times them by the same `contest`.
TWELVE = tuple(itertools.permutations(("numpy", "torch", "jax", "tensorflow"), 2))
_IMPORTERS = {
    "numpy": "from_dlpack",
    "torch": "from_dlpack",
    "jax": "numpy.from_dlpack",
    "tensorflow": "experimental.dlpack.from_dlpack",
    "cupy": "from_dlpack",
    "arrow": "FixedShapeTensorArray.from_dlpack",
    "onnxruntime": "OrtValue.from_dlpack",
    "mlx": "from_dlpack",
}


class Contest(NamedTuple):
    """Two statements that give the tensor `x` to one target, and the names that they use."""

    ours: str
    native: str
    names: dict[str, Any]


def _sample(framework: str) -> Any:
    """A 16 x 16 float32 tensor that every framework can share."""
    tensor = bridge.zeros((16, 16), "float32")
    return tensor if framework == "bridge" else bridge.to(tensor, framework)


def contest(source: str, target: str, module: ModuleType) -> Contest:
    """The native call shares whatever it can, even constant or read-only memory, so ours is told to."""
    x, options = _sample(source), ""
    if bridge.explain(x, target, share_readonly=True).zero_copy:
        options = ", copy=False, share_readonly=True" if source == "arrow" else ", copy=False"
    names = {"to": bridge.to, "x": x}
    with contextlib.suppress(AttributeError):  # An old release has none, and its statement then fails.
        names["from_dlpack"] = attrgetter(_IMPORTERS[target])(module)
    native = "from_dlpack(x.__dlpack__())" if target == "tensorflow" else "from_dlpack(x)"
    return Contest(f"to(x, {target!r}{options})", native, names)


def mean_ratio(ratios: Mapping[tuple[str, str], float]) -> tuple[float, int]:
    """The geometric mean over those of the twelve routes that were timed, and their number."""
    timed = [ratios[route] for route in TWELVE if route in ratios]
    return statistics.geometric_mean(timed) if timed else math.nan, len(timed)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the times, in seconds, as JSON")


def _measure(source: str, target: str, module: ModuleType) -> dict[str, Any]:
    statement, native, names = contest(source, target, module)
    theirs: float | None = None
    try:
        ours, theirs = best_seconds([statement, native], names, ROUNDS)
    except Exception:  # The target cannot import this itself.
        (ours,) = best_seconds([statement], names, ROUNDS)
    return {"source": source, "target": target, "bridge": ours, "native": theirs}


def _is_usable(framework: str) -> bool:
    try:
        bridge.view(_sample(framework))
    except Exception as error:
        print(f"Left out {framework}: {error}", file=sys.stderr)
        return False
    return True


def run(arguments: argparse.Namespace) -> int:
    found, _ = import_frameworks()
    usable = list(filter(_is_usable, found))
    pairs = [("bridge", "numpy"), *itertools.permutations(usable, 2)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Some frameworks' own imports give one.
        results = [_measure(source, target, found[target]) for source, target in pairs]
    if arguments.json:
        print(json.dumps(results, indent=1))
        return 0
    rows, ratios = [("from", "to", "bridge.to", "from_dlpack", "ratio")], {}
    for result in results:
        route, native = (result["source"], result["target"]), ("fails", "")
        if result["native"] is not None:
            ratios[route] = result["native"] / result["bridge"]
            native = (readable(result["native"]), f"{ratios[route]:.1f}x")
        rows.append((*route, readable(result["bridge"]), *native))
    print(f"16 x 16 float32, shared where possible, best of {ROUNDS} interleaved rounds.\n\n{columns(rows)}")
    mean, count = mean_ratio(ratios)
    if count:
        print(f"\nGeometric mean of {count} routes among NumPy, PyTorch, JAX and TensorFlow: {mean:.1f}x")
    return 0
