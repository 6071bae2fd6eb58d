"""The containers that are registered with PyTorch, whose registry has no public name."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from bridge._frameworks.torch.internals import pytree_registry

_REGISTRY: dict[type, Any] = pytree_registry()


def is_node(obj: object) -> bool:
    return type(obj) in _REGISTRY or isinstance(obj, torch.nn.ParameterDict | torch.nn.ParameterList)


def has_more_leaves(node: object, children: Sequence[Any]) -> bool:
    """Whether the node holds a tensor that is not among `children`."""
    tensors = (child for child in take_apart(node)[1] if isinstance(child, torch.Tensor))
    return not set(map(id, tensors)) <= set(map(id, children))


def take_apart(node: object) -> tuple[list[str], list[Any], Callable[[list[Any]], Any]]:
    """Each child's step in a path, the children, and a function that makes such a node of others."""
    # These two can hold only PyTorch's tensors, so they come back as a plain dict or list.
    if isinstance(node, torch.nn.ParameterDict):
        keys = list(node.keys())
        steps = [f"[{key!r}]" for key in keys]
        return steps, list(node.values()), lambda values: dict(zip(keys, values, strict=True))
    if isinstance(node, torch.nn.ParameterList):
        return [f"[{position}]" for position in range(len(node))], list(node), list
    entry = _REGISTRY[type(node)]
    children, context = entry.flatten_fn(node)
    steps = [f"[{position}]" for position in range(len(children))]
    return steps, list(children), lambda values: entry.unflatten_fn(values, context)
