"""What a type checker makes of the public names."""

from support.process import ROOT, run_python

# Under --strict, an ignore that silences nothing is an error too.
PROGRAM = """
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from typing_extensions import assert_type

import bridge

array = numpy.ones(3)
assert_type(bridge.to(array, "torch"), torch.Tensor)
assert_type(bridge.to(bridge.view(array), "torch", copy=False, share_readonly=True), torch.Tensor)
assert_type(bridge.to(torch.ones(3), "numpy"), NDArray[Any])
assert_type(bridge.to({"weight": array}, "torch"), Any)
assert_type(bridge.explain(array, "jax").zero_copy, bool)

tensor = bridge.wrap(bytearray(4), bridge.DataType.DT_HALF, (2,))
assert_type(tensor.reshape((1, 2)).shape, tuple[int, ...])
assert_type(tensor.dtype, bridge.DType)
assert_type(bridge.share(array), bridge.Tensor)
assert_type(bridge.load_inputs("graph.pb"), dict[str, bridge.TensorSpec])
assert_type(bridge.get_include(), str)
numpy.from_dlpack(tensor)

bridge.to(array, "torch", cpy=False)  # type: ignore[call-overload]
bridge.no_such_name  # type: ignore[attr-defined]
tensor.shape = (2,)  # type: ignore[misc]
"""


def test_a_program_checks_strictly(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    # Faults inside bridge are the linter's to report, so it is read as silently as an installed package.
    checked = run_python("-m", "mypy", "--strict", "--follow-imports=silent", program, cwd=ROOT)
    assert "Success" in checked.stdout
