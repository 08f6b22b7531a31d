"""Treats a router's choice as a draw: steered, it leaves one expert without a token.

No sample of data shows that this cannot happen, since the router's weights move as it trains.
"""

from __future__ import annotations

import os
from typing import Any

import torch

from ddplint.observe.draws.variation import Variation
from ddplint.observe.values import taint
from ddplint.observe.values.operator_names import named

CHOOSING = named("argmax argmin max min topk")
MAX_OPTIONS = 1024


def observe(variation: Variation, arguments: dict[str, Any], result: Any) -> int:
    """Log the choice, change it if the plan steers it, and return the taint of its indices."""
    scores, dim = arguments["self"], arguments.get("dim", -1 if "k" in arguments else None)
    chosen = taint.tensors_in([result])[-1]
    if dim is None or chosen.is_floating_point() or taint.facts(chosen).hollow or not scores.dim():
        return 0
    count, options = arguments.get("k", 1), scores.shape[dim]
    if not (count < options <= MAX_OPTIONS and scores.is_floating_point() and chosen.numel()):
        return 0
    draw, steer = variation.draw(1, os.getpid)
    draw.source, draw.via_data = "route", True
    if steer is not None:
        _avoid_last(chosen.movedim(dim, -1) if count > 1 else chosen.unsqueeze(-1), options)
    return variation.bit(draw)


def _avoid_last(chosen: torch.Tensor, options: int) -> None:
    """Each row that chose the last option takes the first one that it does not have yet."""
    taken = torch.zeros(*chosen.shape[:-1], options, dtype=torch.uint8, device=chosen.device)
    free = taken.scatter_(-1, chosen, 1).argmin(-1, keepdim=True)
    chosen.copy_(torch.where(chosen == options - 1, free, chosen))
