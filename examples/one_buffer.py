"""Hands one malloc'ed buffer through every installed framework, and counts its deallocator's calls."""

import ctypes
import gc
from importlib.util import find_spec

import bridge

# Target and package. MLX is left out because it always copies, and CuPy because it needs a device buffer.
FRAMEWORKS = {
    "numpy": "numpy",
    "torch": "torch",
    "jax": "jax",
    "tensorflow": "tensorflow",
    "onnxruntime": "onnxruntime",
    "arrow": "pyarrow",
}

libc = ctypes.CDLL(None)
libc.aligned_alloc.restype = ctypes.c_void_p
freed = []


def free(address: int, nbytes: int, arg: object) -> None:
    libc.free(ctypes.c_void_p(address))
    freed.append(address)


address = libc.aligned_alloc(ctypes.c_size_t(64), ctypes.c_size_t(64))
tensor = bridge.wrap(address, bridge.DataType.DT_FLOAT, (2, 3), nbytes=64, deallocator=free)
bridge.to(tensor, "numpy")[...] = [[1, 2, 3], [4, 5, 6]]
print(f"{'malloc':12} {address:#x}  {tensor}")

for target, package in FRAMEWORKS.items():
    if find_spec(package):
        tensor = bridge.to(tensor, target, copy=False)
        print(f"{target:12} {bridge.view(tensor).data_ptr:#x}  {type(tensor).__name__}")
        assert bridge.view(tensor).data_ptr == address

print(f"The address never changed. With the last view alive, the deallocator has run {len(freed)} times.")
del tensor
gc.collect()  # JAX lets go of foreign memory at the next collection.
print(f"With the last view gone, it has run {len(freed)} time.")
assert freed == [address]
