"""EXIT_RUNS=100 repeats the slow cases as often as the quick one."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.process import run_python

SCRIPT = Path(__file__).with_name("exiting.py")
THAT_CAN_FORK = ("numpy", "torch", "jax", "tensorflow", "arrow", "mlx")
SLOW_RUNS = int(os.environ.get("EXIT_RUNS", 2))


@pytest.mark.parametrize(
    ("targets", "runs"),
    [(("numpy",), 100), (THAT_CAN_FORK, SLOW_RUNS), ((*THAT_CAN_FORK, "onnxruntime"), SLOW_RUNS)],
)
def test_the_process_exits_cleanly(targets, runs):
    with ThreadPoolExecutor(2) as pool:
        finished = list(pool.map(lambda _: run_python(SCRIPT, *targets), range(runs)))
    assert not any("Exception" in process.stderr for process in finished)
