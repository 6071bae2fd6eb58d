"""Trains a PyTorch model on tf.data batches that also have a string field."""

import tensorflow as tf
import torch

import bridge

features = tf.random.stateless_normal((512, 8), seed=(1, 2))
records = {
    "id": [f"row-{number}" for number in range(512)],
    "features": features,
    "label": tf.cast(features[:, 0] > features[:, 1], tf.int64),
}
dataset = tf.data.Dataset.from_tensor_slices(records).batch(64).repeat(5)

torch.manual_seed(0)
model = torch.nn.Linear(8, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
losses = []
for tf_batch in dataset:
    batch = bridge.to(tf_batch, "torch", copy=False)  # The strings pass through as they are.
    loss = torch.nn.functional.cross_entropy(model(batch["features"]), batch["label"])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

last_id = batch["id"][-1].numpy().decode()
print(f"Loss went from {losses[0]:.2f} to {losses[-1]:.2f}. The last row was {last_id}.")
assert losses[-1] < losses[0] / 2
