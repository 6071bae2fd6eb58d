"""Tensors that leave the process: by value in a pickle, or by reference in shared memory.

`pickling` is the stored form. `sharing` copies into a `segment`, and `messages` sends a claim to one, which
the `courier` honours. This package may import `_convert` and `core`.
"""

from bridge._processes.pickling import load_tensor

# Stored pickles name `bridge._processes.load_tensor`, so it stays here wherever its code goes.
load_tensor.__module__ = __name__
