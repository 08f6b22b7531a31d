"""Reads which tensors a call's result sends gradient to, and makes one autograd node that does the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ddplint.observe.values import taint
from ddplint.patches import torch_private

Backward = Callable[[torch.Tensor, tuple[torch.Tensor, ...]], list[torch.Tensor]]
"""Gets the result's gradient and the sources, and returns a gradient for each source."""
_SAVED = torch.zeros(0)


class Kept(NamedTuple):
    """What the real call saves for its backward, which raises if one of them is changed in place before."""

    tensors: list[torch.Tensor]
    has_result: bool


class Replayed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, make: Callable[[], torch.Tensor], backward: Backward, kept: Kept, *sources: Any
    ) -> Any:
        result = make()
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(_SAVED, *kept.tensors, *[result] * kept.has_result)
        ctx.invent, ctx.sources = backward, sources
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> Any:
        saved = ctx.saved_tensors  # A second backward through the call raises, as it really would.
        with torch_private.unobserved():
            if any(taint.facts(tensor).is_freed for tensor in saved):
                raise RuntimeError("a backward reads a tensor whose storage has been freed")
        nothing = [None] * len(ctx.sources)
        return None, None, None, *(nothing if gradient is None else ctx.invent(gradient, ctx.sources))


NODE = torch_private.node_class_of(Replayed)


class Behind(NamedTuple):
    sources: list[Any]
    """The inputs and leaves."""
    nodes: list[Any]
    """The call's own."""


def behind(result: torch.Tensor, inputs: list[torch.Tensor], first_node: int) -> Behind | None:
    """None if it depends on another graph, or on a backward in Python."""
    entries = {(each.grad_fn, each.output_nr): each for each in inputs if each.grad_fn is not None}
    found: dict[int, torch.Tensor] = {}
    nodes = []
    pending, seen = [(result.grad_fn, result.output_nr)], set()
    while pending:
        node, _ = edge = pending.pop()
        if node is None or edge in seen:
            continue
        seen.add(edge)
        if (source := entries.get(edge, getattr(node, "variable", None))) is not None:
            found[id(source)] = source
        elif torch_private.sequence_number(node) < first_node or _is_unusual(node):
            return None
        else:
            nodes.append(node)
            pending += node.next_functions
    return Behind(list(found.values()), nodes)


def _is_unusual(node: Any) -> bool:
    is_custom = isinstance(node, torch_private.CustomFunctionNode) and type(node) is not NODE
    return is_custom or torch_private.gives_sparse_gradient(node)
