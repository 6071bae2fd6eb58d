"""Takes a model's weights from PyTorch to NumPy and back without a copy, beside the native calls."""

import timeit
from functools import partial

import numpy
import torch
from minilm import cast, weights_from_command_line

import bridge

ROUND_TRIPS = {
    "bridge.to": lambda state: bridge.to(bridge.to(state, "numpy", copy=False), "torch", copy=False),
    "numpy() and from_numpy": lambda state: {k: torch.from_numpy(w.numpy()) for k, w in state.items()},
    "from_dlpack": lambda state: {k: torch.from_dlpack(numpy.from_dlpack(w)) for k, w in state.items()},
}

weights = weights_from_command_line(__doc__)
for dtype in (torch.float32, torch.bfloat16):
    state = cast(weights, dtype)
    back = ROUND_TRIPS["bridge.to"](state)
    kept = sum(
        back[name].data_ptr() == w.data_ptr() and back[name].dtype == w.dtype for name, w in state.items()
    )
    megabytes = sum(w.nbytes for w in state.values()) / 1e6
    print(f"{dtype}: {kept} of {len(state)} tensors ({megabytes:.0f} MB) kept their address")
    assert kept == len(state)
    for name, round_trip in ROUND_TRIPS.items():
        try:
            seconds = min(timeit.repeat(partial(round_trip, state), number=5, repeat=50)) / 5
            print(f"  {name:24}{seconds * 1e6:6.0f} us")
        except (TypeError, RuntimeError, BufferError) as error:
            print(f"  {name:24}fails: {error}")
