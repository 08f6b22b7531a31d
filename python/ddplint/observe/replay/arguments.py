"""Splits a call's arguments into its tensors and a description of all the rest."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import nn

from ddplint.observe.values import taint

PLAIN = frozenset({bool, int, float, str, type(None), torch.dtype, torch.device, torch.Size})
TENSORS = frozenset({torch.Tensor, nn.Parameter})


class Arguments(NamedTuple):
    tensors: list[torch.Tensor]
    """Each only once."""
    form: tuple[Any, ...]
    """Equal for two calls that differ only in their tensors' values."""


def split(args: Any, kwargs: Any) -> Arguments | None:
    """None if they hold any other object, such as a cache that the call fills."""
    tensors: list[torch.Tensor] = []
    positions: dict[int, int] = {}
    form: list[Any] = []
    pending = [args, kwargs]
    while pending:
        kind = type(value := pending.pop())
        if kind in PLAIN:
            form += kind, value
        elif kind in TENSORS and value.layout is torch.strided and not value.is_nested:
            if positions.setdefault(id(value), len(tensors)) == len(tensors):
                tensors.append(value)
            facts = taint.facts(value)
            form += positions[id(value)], value.shape, value.stride(), value.dtype, value.requires_grad
            form += facts.hollow, facts.nonnegative, facts.device, facts.bits & taint.DATA
        elif kind in (tuple, list):
            form += kind, len(value)
            pending += value
        elif kind is dict:
            form += kind, *value
            pending += value.values()
        else:
            return None
    return Arguments(tensors, tuple(form))
