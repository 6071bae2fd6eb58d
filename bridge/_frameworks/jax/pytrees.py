"""The containers that are registered with JAX."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax


def is_node(obj: object) -> bool:
    return not jax.tree_util.all_leaves([obj])


def has_more_leaves(node: object, children: Sequence[Any]) -> bool:
    """Whether the node has an array that `children` do not lead to."""
    try:
        leaves, known = jax.tree.leaves(node), jax.tree.leaves(list(children))
    except Exception:  # It holds itself, or has keys that cannot be sorted.
        return False
    return not {id(leaf) for leaf in leaves if hasattr(leaf, "shape")} <= set(map(id, known))


def take_apart(node: object) -> tuple[list[str], list[Any], Callable[[list[Any]], Any]]:
    """Each child's step in a path, the children, and a function that makes such a node of others."""
    asked = itertools.count()  # JAX asks about the node first, and then about its children.
    pairs, structure = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda _: next(asked) > 0)
    return (
        [jax.tree_util.keystr(path) for path, _ in pairs],
        [child for _, child in pairs],
        structure.unflatten,
    )
