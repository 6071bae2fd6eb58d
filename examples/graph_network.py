"""Trains a graph network in PyTorch on a SciPy adjacency matrix, and again on its dense form."""

import numpy
import scipy.sparse
import torch

import bridge

NODES, COMMUNITIES, STEPS = 600, 3, 60

# Most edges stay inside a community, and a node's own features only hint at which one it is in.
rng = numpy.random.default_rng(0)
labels = numpy.arange(NODES) % COMMUNITIES
features = rng.standard_normal((NODES, 8)) + numpy.eye(8)[labels]
starts, ends = rng.integers(0, NODES, (2, 12 * NODES))
kept = (labels[starts] == labels[ends]) | (rng.random(len(starts)) < 0.05)
edges = scipy.sparse.coo_array((numpy.ones(kept.sum()), (starts[kept], ends[kept])), shape=(NODES, NODES))
links = (edges + edges.T + scipy.sparse.eye_array(NODES)).tocsr()
scale = scipy.sparse.diags_array(links.sum(axis=1) ** -0.5)
adjacency = (scale @ links @ scale).sorted_indices()

graph = bridge.to({"adjacency": adjacency, "features": features, "labels": labels}, "torch", copy=False)
assert graph["adjacency"].values().data_ptr() == adjacency.data.ctypes.data
print(f"{adjacency.nnz} edges reached PyTorch as {graph['adjacency'].layout}, on SciPy's own memory.")


def train(neighbours):
    """The loss at each step, and the accuracy on the nodes whose labels it never saw."""
    torch.manual_seed(0)
    layers = torch.nn.ModuleList([torch.nn.Linear(8, 16), torch.nn.Linear(16, COMMUNITIES)]).double()
    optimiser, losses = torch.optim.Adam(layers.parameters(), lr=0.05), []
    for _ in range(STEPS):
        hidden = (neighbours @ layers[0](graph["features"])).relu()
        scores = neighbours @ layers[1](hidden)
        loss = torch.nn.functional.cross_entropy(scores[:60], graph["labels"][:60])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses, (scores.argmax(1) == graph["labels"])[60:].double().mean().item()


sparse_losses, accuracy = train(graph["adjacency"])
dense_losses, _ = train(torch.from_numpy(adjacency.toarray()))
print(f"The loss fell from {sparse_losses[0]:.3f} to {sparse_losses[-1]:.4f}, with {accuracy:.0%} accuracy.")
assert accuracy > 0.9
numpy.testing.assert_allclose(sparse_losses, dense_losses, rtol=1e-6)
print(f"The sparse and dense losses match at all {STEPS} steps.")
