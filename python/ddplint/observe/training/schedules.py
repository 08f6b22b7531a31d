"""Records how long each learning-rate schedule is, and how far it has been stepped."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.optim import lr_scheduler
from torch.utils.weak import WeakIdKeyDictionary

from ddplint.explore.protocol import Fields
from ddplint.observe.sites import here
from ddplint.observe.untraced import untraced
from ddplint.patches import registry
from ddplint.patches.torch_private import parts_of_sequence
from ddplint.programs.watched import plain

MAX_SCHEDULERS = 32
_PROBED_STEPS = sorted({0, *(round(1.2**power) for power in range(100))})
"""Up to some 70 million."""


class Schedules:
    def __init__(self) -> None:
        self.optimizers: set[str] = set()
        self._schedules: list[Fields] = []
        self._alive = WeakIdKeyDictionary()
        """Each scheduler's entry. Holding one would keep its optimizer, for which a step then waits."""

    def install(self) -> None:
        reason = "the length of a schedule is compared with the run's"
        for name in ("LRScheduler", "SequentialLR"):
            registry.wrap(f"torch.optim.lr_scheduler:{name}.__init__", self._construct, reason)
            registry.wrap(f"torch.optim.lr_scheduler:{name}.step", self._step, reason)
        registry.wrap("accelerate.scheduler:AcceleratedScheduler.step", self._step_prepared, reason)
        registry.wrap(
            "torch.optim:Optimizer.__init__", self._note_optimizer, "some ignore a gradient's scale"
        )

    def _step_prepared(self, step: Any, prepared: Any, *args: Any, **kwargs: Any) -> Any:
        """accelerate leaves out the steps past the end of a `OneCycleLR`, which would raise. They count."""
        before = _position(prepared.scheduler)
        result = step(prepared, *args, **kwargs)
        is_per_rank = prepared.step_with_optimizer and not prepared.split_batches and dist.is_initialized()
        schedule = self._alive.get(prepared.scheduler)
        if schedule and is_per_rank and prepared.gradient_state.sync_gradients:
            schedule["last_position"] += max(
                dist.get_world_size() - _position(prepared.scheduler) + before, 0
            )
        return result

    def _note_optimizer(self, construct: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        construct(optimizer, *args, **kwargs)
        self.optimizers.add(type(optimizer).__name__)

    def _construct(self, construct: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        construct(scheduler, *args, **kwargs)
        if isinstance(scheduler, lr_scheduler.SequentialLR):
            for part in parts_of_sequence(scheduler)[0]:
                self._alive.pop(part, {})["length"] = 0
        if len(self._schedules) < MAX_SCHEDULERS:
            length = untraced(_length, scheduler)
            self._schedules.append({"stack": here(), "length": length, "last_position": _position(scheduler)})
            self._alive[scheduler] = self._schedules[-1]

    def _step(self, step: Any, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        result = step(scheduler, *args, **kwargs)
        if schedule := self._alive.get(scheduler):
            schedule.update(
                stepped_at=schedule.get("stepped_at") or here(), last_position=_position(scheduler)
            )
        return result

    def describe(self) -> dict[int, Fields]:
        return {number: each for number, each in enumerate(self._schedules) if each["length"] > 0}


def _position(scheduler: Any) -> int:
    """A scheduler of the script's own may keep anything there."""
    position = plain(getattr(scheduler, "last_epoch", 0))
    return max(position, 0) if isinstance(position, int) else 0


def _length(scheduler: Any) -> int:
    """0 if it has no end."""
    try:
        return min(int(plain(_steps_to_lowest_rate(scheduler))), 1 << 53)
    except Exception:  # A function of the script's may refuse a step that the run never takes.
        return 0


def _steps_to_lowest_rate(scheduler: Any) -> float:
    if isinstance(scheduler, lr_scheduler.SequentialLR):
        parts, milestones = parts_of_sequence(scheduler)
        last = _length(parts[-1])
        return last and last + max(milestones, default=0)
    if isinstance(scheduler, lr_scheduler.CosineAnnealingLR):
        return scheduler.T_max
    if isinstance(scheduler, lr_scheduler.OneCycleLR):
        return scheduler.total_steps
    if isinstance(scheduler, lr_scheduler.PolynomialLR):
        return scheduler.total_iters
    if isinstance(scheduler, lr_scheduler.LinearLR):  # One that rises is only a warm-up.
        return scheduler.total_iters if scheduler.end_factor < scheduler.start_factor else 0
    return end_of_decay(scheduler.lr_lambdas[0]) if isinstance(scheduler, lr_scheduler.LambdaLR) else 0


def end_of_decay(rate: Callable[[int], float]) -> int:
    """The step at which a smooth decay first stops falling; 0 if it never does, or falls in stairs."""
    peak, peak_at = rate(0), 0

    def has_ended(step: int) -> bool:
        value = rate(step)
        return value < peak and (value <= 0 or rate(step + 1) >= value)

    for step in _PROBED_STEPS:
        if has_ended(step):
            end = bisect.bisect_left(range(step), True, peak_at, key=has_ended)
            return end if end > 2 and rate(end - 3) > rate(end - 2) > rate(end - 1) > rate(end) else 0
        if rate(step) >= peak:
            peak, peak_at = rate(step), step
    return 0
