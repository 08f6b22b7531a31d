"""Walks autograd's graph without adding to the step's recording."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

_PASSES_NO_GRADIENT = "WarnNotImplemented"
"""What torch gives the result of a collective that has no backward."""


def node_of(tensor: Any) -> Any:
    """None for a view that was taken without gradients. Once that is written to, torch refuses to say."""
    try:
        return tensor.grad_fn
    except RuntimeError:
        return None


def following(node: Any) -> list[Any]:
    return [after for after, _ in node.next_functions if after is not None]


def behind(roots: Iterable[Any]) -> set[Any]:
    """These nodes, and all that they pass gradient to."""
    pending = list(roots)
    found = set(pending)
    while pending:
        node = pending.pop()
        for after, _ in node.next_functions:
            if after is not None and after not in found and not node.name().endswith(_PASSES_NO_GRADIENT):
                found.add(after)
                pending.append(after)
    return found
