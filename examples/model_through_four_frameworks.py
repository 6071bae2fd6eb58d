"""Takes a bfloat16 state dict from PyTorch through JAX and NumPy to TensorFlow, bit for bit."""

import jax
import tensorflow as tf
import torch
from minilm import cast, weights_from_command_line

import bridge

jax.config.update("jax_enable_x64", True)  # Or the model's int64 buffers would arrive as int32.
state = cast(weights_from_command_line(__doc__), torch.bfloat16)
arrived = bridge.to(bridge.to(bridge.to(state, "jax"), "numpy"), "tensorflow")

same = sum(
    arrived[name].numpy().tobytes() == w.flatten().view(torch.uint8).numpy().tobytes()
    for name, w in state.items()
)
shared = sum(bridge.view(arrived[name]).data_ptr == w.data_ptr() for name, w in state.items())
in_bfloat16 = sum(tensor.dtype == tf.bfloat16 for tensor in arrived.values())
print(f"{same} of {len(state)} tensors arrived bit for bit: {in_bfloat16} as bfloat16, {shared} never copied")
assert same == len(state)
