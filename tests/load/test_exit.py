"""EXIT_RUNS=100 repeats the slow cases as often as the quick one."""

import os
from pathlib import Path

import pytest
from support.process import run_python

SCRIPT = Path(__file__).with_name("exiting.py")
THAT_CAN_FORK = "numpy,torch,jax,tensorflow,arrow,mlx"
SLOW_RUNS = int(os.environ.get("EXIT_RUNS", 2))


@pytest.mark.parametrize(
    "runs",
    [["numpy"] * 100, [THAT_CAN_FORK] * SLOW_RUNS + [f"{THAT_CAN_FORK},onnxruntime"] * SLOW_RUNS],
    ids=["numpy", "every framework"],
)
def test_the_process_exits_cleanly(runs):
    assert "Exception" not in run_python(SCRIPT, *runs, timeout=150 * len(runs)).stderr
