import tempfile
from pathlib import Path

from support.process import run_python

EXAMPLE = Path(__file__).parents[2] / "examples/ray_object_store.py"


def test_workers_read_a_bfloat16_tensor_in_the_object_store():
    # Not tmp_path, which is too long a prefix for Ray's sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        report = run_python(EXAMPLE, env={"RAY_TMPDIR": folder}).stdout.splitlines()
    assert [line for line in report if "last value" in line] == [
        "numpy: bfloat16, last value 255, shared",
        "jax: bfloat16, last value 255, shared",
        "torch: torch.bfloat16, last value 255, copied",
        "torch, share_readonly: torch.bfloat16, last value 255, shared",
    ]
