"""Takes a model's weights from PyTorch to NumPy and back without a copy, beside the native calls."""

import timeit
from collections import defaultdict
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


def race(state: dict[str, torch.Tensor]) -> dict[str, str]:
    """The best time of each way. They take turns, so that a busy moment slows them all alike."""
    times, failures = defaultdict(list), {}
    for _ in range(200):
        for name, round_trip in ROUND_TRIPS.items():
            try:
                times[name].append(timeit.timeit(partial(round_trip, state), number=3) / 3)
            except (TypeError, RuntimeError, BufferError) as error:
                failures[name] = f"fails: {error}"
    return {name: failures.get(name) or f"{min(times[name]) * 1e6:6.0f} us" for name in ROUND_TRIPS}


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
    for name, outcome in race(state).items():
        print(f"  {name:24}{outcome}")
