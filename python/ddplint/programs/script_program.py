"""A script keeps control, so the ends of its steps are found from inside its own calls.

A step ends when every optimizer has updated. It starts with what follows the last update: logging,
validation, saving and loading the next batch.
"""

from __future__ import annotations

import weakref
from collections import Counter
from typing import Any

from torch import nn

from ddplint.explore.protocol import Progress
from ddplint.observe.sites import Frame
from ddplint.patches import registry
from ddplint.programs import seeds
from ddplint.programs.counters import Counters
from ddplint.programs.instrument import hooks
from ddplint.programs.landmarks import Landmarks
from ddplint.programs.left_out import LeftOutRounds
from ddplint.programs.loaders import Loaders
from ddplint.programs.loops import Loops
from ddplint.programs.program import Observer, Program

MAX_UPDATES_IN_STEP = 16
"""By one optimizer. Another that has not updated by then is not waited for."""
MAX_BACKWARDS_IN_STEP = 1024


class ScriptProgram(Program):
    noun, has_own_steps = "script", False

    def __init__(self, observer: Observer, watches_counters: bool = True) -> None:
        super().__init__(observer)
        self.watches_counters = watches_counters
        self.loaders = Loaders(self)
        left_out = LeftOutRounds(self.loaders.evaluation)
        self.loops, self.landmarks = Loops(self.loaders), Landmarks(left_out)
        self._horizons: dict[Any, int] = {}
        self._jumped_loops: set[Any] = set()
        self._ranges: dict[Frame, int] = {}
        self._end_of_epoch: int | None = None
        """Of the first, where nothing tells how many there are."""
        self._has_jumped = False
        self._models: list[nn.Module] = []
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._updates: Counter[int] = Counter()
        self._is_armed = self._has_ticked = False
        self._scopes: dict[Any, Any] = {}
        self._counters: Counters | None = None
        self._epoch_at_tick, self._skipped_epochs = -1, 0
        hooks.loop, hooks.enumerated = self.loops.enter, self.loops.note_enumerated
        hooks.contains, hooks.remainder = self.landmarks.contains, self.landmarks.remainder
        hooks.wrapped, hooks.compared = self.landmarks.wrapped, left_out.compared
        registry.wrap("tqdm.std:tqdm.__iter__", self.loops.enter_bar, "a library's long loop is cut short")
        registry.wrap(
            "torch.optim:Optimizer.__init__", self._on_optimizer, "a step waits for every optimizer"
        )

    def _on_optimizer(self, construct: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        construct(optimizer, *args, **kwargs)
        self._optimizers.add(optimizer)
        self.loaders.has_optimizer = True

    def on_wrap(self, model: nn.Module) -> None:
        if all(model is not known for known in self._models):
            self._models.append(model)
        self.start()

    def start(self) -> None:
        if not self.is_training:
            self.is_training = True
            self.observer.begin_training()

    def before_forward(self) -> None:
        if self.backwards and not self._optimizers:  # It has updated the weights itself.
            self.observer.end_step()

    def on_arming(self) -> None:
        self._is_armed = True

    def after_backward(self) -> None:
        super().after_backward()
        self.loaders.note_backward()
        was_armed, self._is_armed = self._is_armed, False
        if (was_armed and not self._optimizers) or self.backwards >= MAX_BACKWARDS_IN_STEP:
            self.observer.end_step(all_gradients=was_armed)

    def after_update(self, optimizer: Any) -> None:
        if not self.backwards:
            return
        self._updates[id(optimizer)] += 1
        awaited = [
            each for each in self._optimizers if not self._updates[id(each)] and self.observer.trains(each)
        ]
        if not awaited or self._updates[id(optimizer)] >= MAX_UPDATES_IN_STEP:
            self._optimizers.difference_update(awaited)
            self._updates.clear()
            self.observer.end_step(all_gradients=False)

    def after_shadowing(self) -> None:
        self.observer.end_step(all_gradients=False)

    def begin_step(self, skipped: int) -> None:
        self.backwards = 0
        self._updates.clear()
        self._has_jumped = skipped > 0
        self.loaders.jump(skipped)
        self._jumped_loops.update(self._horizons if skipped else ())
        self.landmarks.tick += 1 + skipped if self._has_ticked or not self.landmarks.tick else 0
        if self._has_ticked and self._counters:
            self._counters.begin_step(skipped)
            self._skipped_epochs += skipped if self.loaders.shortening else 0
            self.loops.jump(skipped)

    def is_in_training_loop(self) -> bool:
        loops = (each for each in self.loaders.open.values() if not (each.is_loader or each.is_over))
        return any(each.name in self.loaders.trained_on for each in loops)

    def note_uneven_loops(self) -> None:
        self.loops.are_even = False

    def seed_for(self, sample: int) -> int:
        return sample

    def reseed(self, seed: int) -> None:
        if seed:  # The script seeds its generators as it likes, so its natural run leaves them alone.
            seeds.reseed(seed)

    def end_step(self) -> Progress:
        loaders = self.loaders
        progress = Progress(backwards=self.backwards, epoch=loaders.epoch + self._skipped_epochs)
        self._find_horizon(progress)
        loops = (it for it in loaders.open.values() if it.kind == "range" or it.name in loaders.trained_on)
        ranges = {Frame(*name[:2]): it for name, it in loaders.streamed.items() if name in loaders.trained_on}
        ranges |= {Frame(*it.name[:2]): it.real for it in loops if it.real is not None}
        progress.ranges, self._ranges = self._ranges | ranges, ranges
        progress.evaluations, progress.doubted_cuts = loaders.evaluations.take()
        progress.loaders = loaders.end_step(self._has_jumped)
        progress.ticked = self._has_ticked = not loaders.shortening or loaders.epoch != self._epoch_at_tick
        if progress.ticked and self.watches_counters:
            self._read_counters(progress, loaders.epoch - self._epoch_at_tick if loaders.shortening else 1)
            self._epoch_at_tick = loaders.epoch
        return progress

    def _find_horizon(self, progress: Progress) -> None:
        """It is fixed before the loop's first jump, which moves only some of the loops."""
        if found := self.loaders.horizon():
            known, tick = self._horizons.get(found.loop), self.landmarks.tick
            # The first sight may have been of a tick that held many steps.
            is_far_short = (
                known and found.loop not in self._jumped_loops and known - tick < found.ticks_left // 2
            )
            if known is None or (is_far_short and not found.may_go_on):
                self._horizons[found.loop] = tick + found.ticks_left
            progress.horizon = self._horizons[found.loop]
            self._end_of_epoch = progress.horizon if found.may_go_on else None
        else:  # The first step of an epoch shows none.
            lasting = (tick for loop, tick in self._horizons.items() if loop in self.loaders.open)
            progress.horizon = max(lasting, default=None)
        if self._end_of_epoch:
            progress.horizon, progress.may_go_on = self._end_of_epoch, True

    def _read_counters(self, progress: Progress, ticks: int) -> None:
        self._scopes.clear()
        self._scopes.update(self.loops.scopes())
        if self._counters is None:
            by_epochs = bool(self.loaders.shortening)
            self._counters = Counters([self._models, self._scopes], self.observer.variation, by_epochs)
            self._counters.wraps = self.landmarks.wraps
            self.landmarks.only_rate = 1 if by_epochs else None
            return
        self._counters.end_step(progress, ticks)
        for site, ahead in self.landmarks.take().items():
            progress.thresholds.setdefault(site, set()).update(ahead)
        for site, steps in self.loops.epochs_ahead():
            progress.thresholds.setdefault(site, set()).add(steps)
