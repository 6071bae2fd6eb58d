"""What PyTorch's transforms do not tell through public calls. Each is None unless it works on a sample."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from bridge._frameworks.autodiff.probes import probe

Call = Callable[[Sequence[Any]], Sequence[Any]]


@probe
def innermost() -> Callable[[Sequence[Any]], str | None] | None:
    """Names the innermost torch.func transform. A vmap counts only if it batches one of the tensors."""
    functorch, seen = torch._C._functorch, []

    def name(tensors: Sequence[Any]) -> str | None:
        if (transform := functorch.peek_interpreter_stack()) is None:
            return None
        is_idle = transform.level() not in map(functorch.maybe_get_level, tensors)
        return "other" if is_idle and transform.key().name == "Vmap" else transform.key().name

    def look(x: Any) -> Any:
        seen.append(name([x]))
        return x

    torch.func.functionalize(look)(torch.vmap(look)(look(torch.zeros(1, device="cpu"))))
    return name if seen == [None, "Vmap", "Functionalize"] else None


@probe
def below_functionalize() -> Callable[[Call, Sequence[Any]], Sequence[Any]] | None:
    """Makes a call outside the innermost `functionalize`, which has no rule for an autograd.Function."""
    from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
    from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI

    def below(call: Call, tensors: Sequence[Any]) -> Sequence[Any]:
        level: Any = FunctorchFunctionalizeAPI(retrieve_current_functorch_interpreter())  # type: ignore[arg-type]
        plain = level.unwrap_tensors(tuple(tensors))
        with level.redispatch_to_next():
            results = call(plain)
        return list(level.wrap_tensors(tuple(results)))

    sample = torch.func.functionalize(lambda x: below(lambda xs: [-xs[0]], [x.clone().add_(1)])[0])
    return below if sample(torch.ones(1, device="cpu")).item() == -2 else None


@probe
def older_vmap() -> tuple[Callable[[Any], bool], Callable[[Call, Sequence[Any]], Sequence[Any]]] | None:
    """For the vmap behind `vectorize=True`: a test for its tensors, and a way to call on whole batches."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor

    def on_batches(call: Call, tensors: Sequence[Any]) -> Sequence[Any]:
        level = torch._C._vmapmode_decrement_nesting() + 1
        try:
            results = call([torch._remove_batch_dim(x, level, 0, 0) if is_batched(x) else x for x in tensors])
        finally:
            torch._C._vmapmode_increment_nesting()
        return [torch._add_batch_dim(result, 0, level) for result in results]

    sample = torch._vmap_internals._vmap(lambda x: on_batches(lambda xs: [xs[0].flip(0)], [x])[0])
    return (is_batched, on_batches) if sample(torch.arange(2, device="cpu")).tolist() == [1, 0] else None


@probe
def forward_mode_on() -> Callable[[], Any] | None:
    """A context without which an outer `jvp` would not see what a Function's `jvp` computes."""
    turn_on = functools.partial(torch.autograd.forward_ad._set_fwd_grad_enabled, True)
    with turn_on():
        return turn_on
