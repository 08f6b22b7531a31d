"""Logs and steers torch's random operators."""

from __future__ import annotations

import math
import zlib
from typing import Any

import torch

from ddplint.explore.protocol import MAX_STEERED_ELEMENTS, Steer
from ddplint.observe.draws.variation import Variation
from ddplint.observe.values import taint
from ddplint.observe.values.operator_names import named

NORMAL_TAIL = 2e-4
"""A normal draw is steered no further out than this: sanity checks on huge values must not fire."""
_UNIFORM = named("rand rand_like uniform uniform_")
_INTEGER = named("randint randint_like random_")
_NORMAL = named("randn randn_like normal_")
_BERNOULLI = named("bernoulli bernoulli_")
_MULTINOMIAL = named("multinomial")


class TorchDraws:
    def __init__(self, variation: Variation) -> None:
        self.variation = variation

    def stream(self, arguments: dict[str, Any]) -> int:
        generator = arguments.get("generator")
        if generator is not None:
            self.variation.use_own_generator(generator)
        return zlib.crc32((generator or torch.default_generator).get_state().numpy())

    def observe(self, name: str, arguments: dict[str, Any], stream: int, result: torch.Tensor) -> int:
        """Log the draw that gave `result`, overwrite it if the plan steers it, and return its taint."""
        low, high, values = _support(name, arguments, result)
        draw, steer = self.variation.draw(result.numel(), lambda: stream, values)
        draw.bounded = name not in _NORMAL
        facts = taint.facts(result)
        if result.numel() <= MAX_STEERED_ELEMENTS and not facts.hollow:
            if name in _UNIFORM | _INTEGER:
                facts.watch = self.variation.watch_draw(draw, high - low, low)
            elif name in _BERNOULLI and isinstance(arguments.get("p"), float):
                self.variation.watch_draw(draw).report(arguments["p"])
            elif name in _BERNOULLI and result.numel() == 1:
                self.variation.watch_draw(draw).report(float(_rate(arguments)))
            if steer is not None and result.numel():
                self._steer(name, arguments, steer, result, low, high)
        return self.variation.bit(draw) | taint.LOCAL

    def _steer(
        self,
        name: str,
        arguments: dict[str, Any],
        steer: Steer,
        result: torch.Tensor,
        low: float,
        high: float,
    ) -> None:
        quantiles = [self.variation.quantile(steer) for _ in range(result.numel())]
        at = torch.tensor(quantiles, dtype=torch.float64, device=result.device).view(result.shape)
        if name in _UNIFORM:
            values = low + (high - low) * at.clamp(max=1 - torch.finfo(result.dtype).eps / 2)
        elif name in _INTEGER:
            values = (low + (high - low) * at).floor().clamp(max=high - 1)
        elif name in _NORMAL:
            spread = math.sqrt(2) * torch.erfinv(2 * at.clamp(NORMAL_TAIL, 1 - NORMAL_TAIL) - 1)
            values = arguments.get("mean", 0) + arguments.get("std", 1) * spread
        elif name in _BERNOULLI:
            values = at < _rate(arguments)
        elif name in _MULTINOMIAL and (arguments["num_samples"] == 1 or arguments["replacement"]):
            sums = arguments["self"].double().cumsum(-1)
            values = torch.searchsorted(sums, at * sums[..., -1:], right=True).clamp(max=sums.shape[-1] - 1)
        else:
            return  # Resampling is all that can be done for other distributions.
        part = (0,) * result.dim() if steer.first_only else ...
        result[part] = values[part].to(result.dtype)


def _rate(arguments: dict[str, Any]) -> Any:
    return arguments.get("p", arguments["self"])


def _support(name: str, arguments: dict[str, Any], result: torch.Tensor) -> tuple[float, float, int]:
    """The range of a draw, and how many values it holds if they can be counted."""
    if name in _INTEGER:
        low = arguments.get("low", arguments.get("from", 0))
        high = arguments.get("high", arguments.get("to"))
        if high is None:
            high = 2 if result.dtype is torch.bool else 127
        return low, int(high), int(high) - low
    return arguments.get("from", 0), arguments.get("to", 1), 0
