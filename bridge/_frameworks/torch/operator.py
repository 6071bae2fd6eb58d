"""Runs an Operation on PyTorch's tensors, or puts it in the graph if they have no data."""

import functools
import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import torch

from bridge._convert.convert import to
from bridge._frameworks.autodiff.callee import Spec
from bridge._frameworks.autodiff.extents import symbolic_specs
from bridge._frameworks.autodiff.operation import Operation, Receive, check_result, lent_receiver
from bridge._frameworks.torch.callee import spec_of
from bridge._frameworks.torch.shapes import has_data
from bridge.core.dtype import dtype

# What each node of a graph calls, with its results' specs. Nothing tells when a graph has gone.
_nodes: dict[str, tuple[Operation, list[Spec]]] = {}


def execute(operation: Operation, operands: Sequence[Any], shared: bool = False) -> list[Any]:
    """If `shared`, the results may be on the callee's memory, and nothing must write to them."""
    if has_data(operands):
        return _run(operation, operands, operation.callee.receive, shared)
    # Where a size is taken as an int, the graph is specialised for it.
    specs = symbolic_specs(operation, list(map(spec_of, operands)), _present_size, int)
    # The key is new in each process, so that a cache of compiled graphs never matches another function.
    key = uuid.uuid4().hex
    _nodes[key] = operation, [spec._replace(shape=(0,) * len(spec.shape)) for spec in specs]
    return list(_operator()(key, list(operands), [extent for spec in specs for extent in spec.shape]))


def _present_size(symbol: Any) -> int:
    return int(getattr(getattr(symbol, "node", None), "hint", None) or symbol)


def _run(operation: Operation, operands: Sequence[Any], receive: Receive, shared: bool) -> list[Any]:
    results = [
        to(result, "torch", share_readonly=True) if shared else operation.callee.hand_back(result, "torch")
        for result in operation.run(operands, receive)
    ]
    device = _device_of(operands)
    return results if device is None else [result.to(device) for result in results]


def _device_of(operands: Sequence[Any]) -> Any:
    for operand in operands:
        if not operand.is_cpu:
            return operand.device
    return None


def _promised(key: str, extents: Sequence[int]) -> list[Spec]:
    rest = iter(extents)
    return [spec._replace(shape=tuple(itertools.islice(rest, len(spec.shape)))) for spec in _nodes[key][1]]


def _run_node(key: str, operands: Sequence[Any], extents: Sequence[int]) -> list[Any]:
    operation = _nodes[key][0]
    # An operator runs with autograd switched off, and the function may call back into PyTorch.
    with torch.inference_mode(False):
        results = _run(operation, operands, lent_receiver(operation.callee), False)
    for result, promised in zip(results, _promised(key, extents), strict=True):
        check_result(operation, result.shape, dtype(result.dtype), promised)
    return [result.contiguous() for result in results]


def _describe_node(key: str, operands: Sequence[Any], extents: Sequence[int]) -> list[Any]:
    device = _device_of(operands) or "cpu"
    return [
        operands[0].new_empty(spec.shape, dtype=getattr(torch, spec.dtype.name), device=device)
        for spec in _promised(key, extents)
    ]


@functools.cache
def _operator() -> Any:
    schema = "(str key, Tensor[] operands, SymInt[] extents) -> Tensor[]"
    # A CUDA graph would replay the kernels without running the function.
    tags: Any = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
    operator = torch.library.custom_op("bridge::call", _run_node, mutates_args=(), schema=schema, **tags)
    operator.register_fake(_describe_node)
    return operator
