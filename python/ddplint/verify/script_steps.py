"""Finds a script's steps from inside its own calls, where capture found them, and ends it after enough."""

from __future__ import annotations

import weakref
from collections import Counter
from types import SimpleNamespace
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ddplint.explore.script_protocol import ShortEpoch
from ddplint.observe.script_session import MAX_BACKWARDS_IN_STEP, MAX_UPDATES_IN_STEP
from ddplint.patches.registry import around
from ddplint.programs import seeds
from ddplint.programs.counters import Counters
from ddplint.programs.loaders import Loaders
from ddplint.programs.loops import Loops
from ddplint.verify.rank import Rank

MAX_STEPS_UNAUDITED = 64
"""A rank goes on while another needs it, as one that has run out of data does inside `Join`."""


class ScriptSteps:
    def __init__(self, rank: Rank) -> None:
        self.rank, self.replay = rank, rank.replay
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._updates: Counter[int] = Counter()
        self._backwards = 0
        self._is_synchronized = False
        self._scopes: dict[Any, Any] = {}
        self._counters: Counters | None = None
        self._epoch_at_tick = -1
        around(torch.optim.Optimizer, "__init__", self._on_optimizer)

        # All that capture's loops and loaders ask of its observers.
        recorder: Any = SimpleNamespace(active=False, forward_depth=0)
        observers: Any = SimpleNamespace(
            recorder=recorder, variation=self.replay.variation, values=SimpleNamespace(operations=0)
        )
        self._recorder, self._loops = recorder, Loops(recorder)
        self._loaders = Loaders(observers, self._loops)
        for each in rank.run.short_epochs:
            short = ShortEpoch(each["real_length"], each["batches_per_step"], tuple(each["odd_batches"]))
            self._loaders.shortening[tuple(each["loader"])] = short
        if self._loaders.shortening:
            self._loaders.install()

    def _on_optimizer(self, construct: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        construct(optimizer, *args, **kwargs)
        self._optimizers.add(optimizer)

    def watch(self, wrapper: Any) -> None:
        self.rank.watch(wrapper)
        wrapper.register_forward_pre_hook(self._enter_forward)
        wrapper.register_forward_hook(self._leave_forward, always_call=True)
        if not self._recorder.active:
            self._recorder.active = True
            self.rank.auditor.after_backward = self._after_backward
            register_optimizer_step_post_hook(self._after_update)  # After the auditor's own.
            if self.replay.jumps:
                self._loops.install()
            self._begin_step(has_ticked=False)

    def _enter_forward(self, wrapper: Any, _: Any) -> None:
        self._recorder.forward_depth += 1
        self._is_synchronized |= torch.is_grad_enabled() and wrapper.require_backward_grad_sync

    def _leave_forward(self, *_: Any) -> None:
        self._recorder.forward_depth -= 1

    def _after_backward(self) -> None:
        self._backwards += 1
        self._loaders.note_backward()
        was_synchronized, self._is_synchronized = self._is_synchronized, False
        if (was_synchronized and not self._optimizers) or self._backwards >= MAX_BACKWARDS_IN_STEP:
            self._end_step(all_gradients=was_synchronized)

    def _after_update(self, optimizer: Any, *_: Any) -> None:
        if not self._backwards:
            return
        self._updates[id(optimizer)] += 1
        known = self.rank.auditor.parameters.by_tensor
        awaited = [
            other
            for other in self._optimizers
            if not self._updates[id(other)]
            and any(id(tensor) in known for group in other.param_groups for tensor in group["params"])
        ]
        if not awaited or self._updates[id(optimizer)] >= MAX_UPDATES_IN_STEP:
            self._optimizers.difference_update(awaited)
            self._end_step(all_gradients=False)

    def _end_step(self, all_gradients: bool) -> None:
        auditor = self.rank.auditor
        self.replay.end_step()
        auditor.end_step(all_gradients)
        if self.replay.steps_run >= self.rank.steps_wanted() + MAX_STEPS_UNAUDITED * auditor.is_behind:
            self.rank.finish()
        self._updates.clear()
        self._backwards = 0
        self._loaders.end_step()
        self._begin_step(self.replay.jumps and self._tick())

    def _tick(self) -> bool:
        """Read the counters after each step, or once in each shortened epoch."""
        if self._loaders.shortening and self._loaders.epoch == self._epoch_at_tick:
            return False
        self._epoch_at_tick = self._loaders.epoch
        self._scopes.clear()
        self._scopes.update(self._loops.scopes())
        if self._counters is None:
            self._counters = Counters(
                [*self.rank.auditor.parameters.models, self._scopes], self.replay.variation
            )
        else:
            self._counters.end_step()
        return True

    def _begin_step(self, has_ticked: bool) -> None:
        salt, skipped = self.replay.begin_step()
        if has_ticked and self._counters:
            self._counters.begin_step(skipped)
        if salt > 0:
            seeds.reseed(salt)
        self.rank.auditor.begin_step(self.replay.number)
