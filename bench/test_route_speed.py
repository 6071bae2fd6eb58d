"""Each route against the target's own from_dlpack, on the same 16 x 16 float32 tensor."""

import itertools

import pytest

from bridge._cli.bench import TWELVE, contest, mean_ratio
from bridge._cli.installed import import_frameworks

FRAMEWORKS, _ = import_frameworks()
OTHERS = [
    route
    for hub, other in itertools.product(("numpy", "torch"), ("arrow", "onnxruntime", "mlx"))
    for route in ((hub, other), (other, hub))
]
AIMS = {
    ("jax", "numpy"): 2.5,
    ("jax", "torch"): 3,
    ("numpy", "jax"): 4,
    ("torch", "jax"): 4,
    ("torch", "tensorflow"): 2.5,
    ("tensorflow", "torch"): 1.8,
}


@pytest.fixture(scope="module")
def ratios(figure):
    found = {}
    yield found
    mean, count = mean_ratio(found)
    if count == len(TWELVE):
        figure("geometric mean of the twelve routes", f"{mean:.2f}x", "4.5x")


@pytest.mark.parametrize(("source", "target"), [*TWELVE, *OTHERS])
def test_route(race, ratios, source, target):
    ours, native, names = contest(source, target, FRAMEWORKS[target])
    peers = {native: AIMS.get((source, target), 1.0 if (source, target) in TWELVE else 0.9)}
    ratios[source, target] = race(f"{source} to {target}", ours, peers, names)[native]
