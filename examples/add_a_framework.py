"""Adds Apache TVM's tensor as a target. A package does the same from an entry point:

[project.entry-points."bridge.adapters"]
tvm_ffi = "my_package:add_target"
"""

import numpy
import tvm_ffi

import bridge


def add_target() -> None:
    bridge.register(
        "tvm_ffi",
        tvm_ffi.from_dlpack,
        dtypes=["float16", "bfloat16", "float32", "int32", "int64"],
        layout="c",  # TVM's kernels assume C order and this alignment,
        alignment=64,
        writes=True,  # and it has no read-only flag.
        tensor_type=tvm_ffi.Tensor,
    )


if __name__ == "__main__":
    add_target()
    array = numpy.asarray(bridge.zeros((2, 3), "float32"))
    assert bridge.to(array, tvm_ffi, copy=False).data_ptr() == array.ctypes.data
    for candidate in (array, array.T, array.astype("float64")):
        print(bridge.explain(candidate, "tvm_ffi"))
