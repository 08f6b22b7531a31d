"""Reads which tensors a call's result sends gradient to, and makes one autograd node that does the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ddplint.patches import torch_private

Backward = Callable[[torch.Tensor, tuple[torch.Tensor, ...]], list[torch.Tensor]]
"""Gets the result's gradient and the sources, and returns a gradient for each source."""
_SAVED = torch.zeros(0)


class Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, make: Callable[[], torch.Tensor], backward: Backward, *sources: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(_SAVED)
        ctx.invent, ctx.sources = backward, sources
        return make()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> Any:
        _ = ctx.saved_tensors  # A second backward through the call raises, as it really would.
        nothing = [None] * len(ctx.sources)
        return None, None, *(nothing if gradient is None else ctx.invent(gradient, ctx.sources))


NODE = torch_private.node_class_of(Replayed)


def sources_of(result: torch.Tensor, inputs: list[torch.Tensor], first_node: int) -> list[Any] | None:
    """The inputs and leaves behind it. None if it depends on another graph, or on a backward in Python."""
    entries = {(each.grad_fn, each.output_nr): each for each in inputs if each.grad_fn is not None}
    found: dict[int, torch.Tensor] = {}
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
            pending += node.next_functions
    return list(found.values())


def _is_unusual(node: Any) -> bool:
    is_custom = isinstance(node, torch_private.CustomFunctionNode) and type(node) is not NODE
    return is_custom or torch_private.gives_sparse_gradient(node)
