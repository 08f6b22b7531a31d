"""Finds the tensors in what a forward returns, and which of DDP's two readers would see each."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from ddplint.patches.torch_private import searched_tensors, tree_leaves, tree_map

MAX_DEPTH = 8


class Found(NamedTuple):
    path: str
    tensor: torch.Tensor
    containers: tuple[Any, ...]


class _Returned(torch.autograd.Function):
    """Gives an output a node of its own, where DDP's sink would stand."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> torch.Tensor | None:
        return gradient


def mark(output: Any) -> Any:
    def has_history(leaf: Any) -> bool:
        return isinstance(leaf, torch.Tensor) and leaf.grad_fn is not None

    if not any(map(has_history, tree_leaves(output))):
        return output
    return tree_map(lambda leaf: _Returned.apply(leaf) if has_history(leaf) else leaf, output)


def find(value: Any, path: str = "", containers: tuple[Any, ...] = ()) -> Iterator[Found]:
    if isinstance(value, torch.Tensor):
        yield Found(path, value, containers)
    elif len(containers) < MAX_DEPTH and all(value is not outer for outer in containers):
        for step, item in _children(value):
            yield from find(item, path + step, (*containers, value))


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from ((f".{f.name}", getattr(value, f.name, None)) for f in dataclasses.fields(value))
    elif isinstance(value, Mapping):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, (list, tuple)):
        names = getattr(value, "_fields", None)
        yield from ((f".{names[i]}" if names else f"[{i}]", item) for i, item in enumerate(value))
    elif not callable(value) and not isinstance(value, type(torch)):
        names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
        yield from ((f".{name}", getattr(value, name, None)) for name in names)
        if not names:
            yield from ((f"[{i}]", leaf) for i, leaf in enumerate(tree_leaves(value)) if leaf is not value)


def describe(output: Any) -> Iterator[tuple[torch.Tensor, dict[str, Any]]]:
    """Each returned tensor that requires grad, with its fields in the graph file."""
    sunk = {id(leaf) for leaf in tree_leaves(output)}
    searched = {id(tensor) for tensor in searched_tensors(output)}
    for path, tensor, containers in find(output):
        if tensor.requires_grad:
            fields: dict[str, Any] = {
                "path": path,
                "searched": id(tensor) in searched,
                "sunk": id(tensor) in sunk,
            }
            if not (fields["searched"] and fields["sunk"]):
                closed = (box for box in containers if id(box) in sunk)
                fields["hidden_by"] = type(next(closed, containers[0])).__name__
            yield tensor, fields
