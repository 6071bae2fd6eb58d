"""Runs code in a fresh interpreter, for what concerns imports, exits and crashes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import bridge

ROOT = Path(__file__).parents[2]
# The child imports the same bridge as this process, wherever that was built.
SEARCH_PATH = [Path(bridge.__file__).parents[1], ROOT / "tests"]


def run_python(*arguments, status=0, env=None, timeout=300, cwd=None):
    """The finished process, after checking its exit status."""
    search_path = os.pathsep.join([*map(str, SEARCH_PATH), (env or {}).get("PYTHONPATH", "")])
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **(env or {}), "PYTHONPATH": search_path.rstrip(os.pathsep)},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )
    assert finished.returncode == status, f"{finished.stdout}\n{finished.stderr}"
    return finished


def output_of(code, **options):
    return run_python("-c", textwrap.dedent(code), **options).stdout.strip()
