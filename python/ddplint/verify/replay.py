"""Follows a witness step by step, and steers its draws as capture did."""

from __future__ import annotations

import contextlib
from typing import Any

from ddplint.explore.protocol import Plan, Steer
from ddplint.observe.draws import routes
from ddplint.observe.draws.torch_draws import TorchDraws
from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import Frame, here
from ddplint.observe.values import operators, taint
from ddplint.patches.torch_private import DispatchMode, no_function_mode
from ddplint.programs import workers


class _Everywhere(dict[Frame, Steer]):
    """A draw inside TorchScript has no Python line, so one steer serves all of an archive's."""

    def get(self, site: Frame, default: Any = None) -> Any:
        return next(iter(self.values()))


class _SteeredDraws(DispatchMode):
    def __init__(self, variation: Variation) -> None:
        super().__init__()
        self.draws = TorchDraws(variation)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with no_function_mode():
            result, op = func(*args, **kwargs), operators.describe(func)
            if op.is_random and self.draws.variation.in_step and (outputs := taint.tensors_in([result])):
                self.draws.observe(op.name, op.bind(args, kwargs), 0, outputs[0])
            elif op.key in routes.CHOOSING and here(1).site in self.draws.variation.plan.steers:
                routes.observe(self.draws.variation, op.bind(args, kwargs), result)
            return result


class Replay:
    def __init__(self, witness: list[dict[str, Any]], position: int, variation: Variation) -> None:
        self.witness, self._position, self.variation = witness, position, variation
        self.number = self.steps_run = 0
        self.missed = 0
        """How many steered sites drew nothing in their step."""
        self.jumps = any(step["skipped"] for step in witness)
        """Only then are counters looked for, since watching one replaces it."""
        self.is_steered = any(step["ranks"][self._position]["steers"] for step in witness)
        if witness:
            workers.install()

    def steering(self) -> contextlib.AbstractContextManager[Any]:
        """To be held around all steps. A run with nothing to steer gets no dispatch mode."""
        return _SteeredDraws(self.variation) if self.is_steered else contextlib.nullcontext()

    def begin_step(self) -> tuple[int, int]:
        """The witness's seed for this step, or -1, and how far the counters have to jump."""
        self.steps_run += 1
        if self.steps_run > len(self.witness):
            self.number += 1
            return -1, 0
        step = self.witness[self.steps_run - 1]
        self.number, part = step["number"], step["ranks"][self._position]
        steers = {Frame(*s["site"]): Steer(s["low"], s["high"], s["first_only"]) for s in part["steers"]}
        if steers:
            self.variation.begin_step(Plan(steers=_Everywhere(steers) if Frame("", 0) in steers else steers))
        return part["seed"], step["skipped"]

    def end_step(self) -> None:
        if self.variation.in_step:
            self.missed += len(self.variation.plan.steers.keys() - self.variation.draws.keys())
        self.variation.in_step = False
