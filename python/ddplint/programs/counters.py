"""Finds the job's step counters, learns what they are compared with, and jumps them ahead."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ddplint.explore.protocol import Progress
from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import Frame, here
from ddplint.observe.values import taint
from ddplint.patches.torch_private import unobserved
from ddplint.programs.members import members_of
from ddplint.programs.watched import Watch, plain, watched

MAX_DEPTH = 6
MAX_STEPS_AHEAD = 10**9
MAX_PADDING = 100_000
_LEARNING_RATE = re.compile(r"param_groups|lrs?\b")


class _Count:
    """An `itertools.count` whose value can be watched and set."""

    is_counter = True

    def __init__(self, source: Any) -> None:
        self.value = next(source)
        self.stride = next(source) - self.value

    def __iter__(self) -> _Count:
        return self

    def __next__(self) -> Any:
        value = self.value
        self.value = plain(value) + self.stride
        return value


@dataclass
class _Slot:
    value: Any
    store: Callable[[Any], None]


@dataclass(frozen=True)
class _Changes:
    """How a number has moved since it first did."""

    ticks: int = 0
    total: float = 0
    is_one_way: bool = True
    is_whole: bool = True
    is_late: bool = False
    """It had stood still before. One change may then be a switch, such as that for an epoch's last batch."""
    last: tuple[tuple[float, float], ...] = ()
    """Its values before and after each of the last two ticks."""

    def after(self, before: float, value: float, ticks: int) -> _Changes:
        change = value - before
        is_one_way = self.is_one_way and (change * self.total > 0 or not self.ticks)
        is_whole = self.is_whole and float(change).is_integer()
        last = (*self.last[-1:], (before, value))
        return _Changes(self.ticks + ticks, self.total + change, is_one_way, is_whole, self.is_late, last)

    def rate(self, by_epochs: bool) -> float | None:
        """What each tick adds, if that can be carried on."""
        changes = [value - before for before, value in self.last]
        if self.is_whole and self.is_one_way:
            # One tick may have held many steps, as when it waited for an optimizer that is no longer used.
            is_steady = len(changes) == 2 and changes[0] == changes[1] and not by_epochs
            return changes[0] if is_steady else self.total / self.ticks
        if self.is_whole:  # As for the epochs without an improvement, which can always go on.
            return 1 if by_epochs and changes[-1] == 1 else None
        return changes[0] if len(changes) == 2 and math.isclose(*changes, rel_tol=1e-6) else None

    def ratio(self) -> float | None:
        """By what each tick multiplies it, if that is always the same."""
        ratios = [value / before for before, value in self.last if before and value != before]
        is_steady = len(ratios) == 2 and math.isclose(*ratios, rel_tol=1e-12) and ratios[0] > 0
        return ratios[0] if is_steady and not self.rate(False) else None


class Counters:
    def __init__(self, roots: list[Any], variation: Variation, by_epochs: bool = False) -> None:
        self.roots, self.variation, self.by_epochs = roots, variation, by_epochs
        self.has_schedule = self._has_jumped = False
        self.wraps: dict[str, tuple[int, int]] = {}
        """See `Landmarks.wraps`."""
        self._thresholds: set[tuple[str, float, Frame]] = set()
        self._limits: set[tuple[str, float]] = set()
        self._moving: tuple[set[tuple[str, float]], set[tuple[str, float]]] = (set(), set())
        """Of the last step and of this one. Such a threshold counts once it has stood still."""
        self._changes: dict[str, _Changes] = {}
        self._recomputed: frozenset[str] = frozenset()
        """Those that are worked out anew, as by a warm-up. Carried on, one would outgrow its last value."""
        self._histories: list[Any] = []
        """Lists of numbers that grew in the last step."""
        self._lengths: dict[tuple[str, Any], int] = {}
        self.holders: dict[int, Any] = {}
        self._has_sequence = False
        """An iterator, or a container that grows."""
        self._slots = self._collect()
        self._older: dict[str, Any] = {}
        self._before = self._numbers()
        self._saved = copy.copy(self)

    def can_undo(self) -> bool:
        saved = self._saved
        is_same = saved.holders.keys() == self.holders.keys() and saved._slots.keys() == self._slots.keys()
        tensors = (path for path, slot in saved._slots.items() if torch.is_tensor(slot.value))
        return is_same and not self._has_sequence and all(path in saved._before for path in tensors)

    def undo(self) -> None:
        """Set everything back to how it was before `begin_step`."""
        saved = self._saved
        for path, slot in saved._slots.items():
            if self._slots[path].value is not slot.value:
                slot.store(slot.value)
            if torch.is_tensor(slot.value):
                with unobserved():
                    slot.value.data.fill_(saved._before[path])
        vars(self).update(vars(saved))

    def begin_step(self, skipped_steps: int) -> None:
        self._saved = self  # So that the copies do not form a chain.
        self._saved = copy.copy(self)
        self._before, self._changes = dict(self._before), dict(self._changes)
        self._has_jumped = skipped_steps > 0
        if skipped_steps:
            self._jump_unwatched(skipped_steps)
        self._thresholds, self._limits, self._moving = set(), set(), (self._moving[1], set())
        for path, rate in self._rates().items():
            slot, value = self._slots[path], self._before[path]
            is_unproven = (
                self._changes[path].is_late and self._changes[path].ticks == 1 and not self.by_epochs
            )
            modulus = self._modulus_of(path, value)
            value += type(value)(0 if is_unproven else round(rate * skipped_steps, 9))
            self._before[path] = value = value % modulus if modulus else value
            note, note_moving = (functools.partial(each, path) for each in (self._note, self._note_moving))
            watch = Watch(note, self._decide, counts=True, on_moving_threshold=note_moving)
            watch = replace(watch, on_limit=functools.partial(self._note_limit, path))
            if isinstance(slot.value, torch.Tensor):
                with unobserved():
                    slot.value.detach().fill_(value)
                    taint.add(slot.value, taint.COUNTER)
                    taint.facts(slot.value).watch = watch
            else:
                slot.store(watched(value, watch))

    def _modulus_of(self, path: str, value: float) -> int | None:
        own_name = path.rpartition(".")[2]
        fitting = (
            modulus for name, (last, modulus) in self.wraps.items() if name in own_name and last == value
        )
        return next(fitting, None)

    def _note(self, path: str, threshold: float) -> None:
        site, slot = here(1).site, self._slots.get(path)
        self._thresholds.add((path, threshold, site))
        if slot and isinstance(slot.value, torch.Tensor):  # It may have moved in place before the test.
            self._thresholds.add((path, threshold - 1, site))

    def _note_limit(self, path: str, threshold: float) -> None:
        self._limits.add((path, threshold))

    def _note_moving(self, path: str, threshold: float) -> None:
        self._moving[1].add((path, threshold))
        if (path, threshold) in self._moving[0]:
            self._note(path, threshold)

    def _decide(self, outcome: bool) -> None:
        if self.variation.in_step:
            self.variation.decide("step", outcome)

    def end_step(self, progress: Progress, ticks: int = 1) -> None:
        """Several ticks have passed if a deep accumulation spans shortened epochs."""
        self._slots = self._collect()
        now, watched_paths = self._numbers(), self._rates().keys()
        for path, value in now.items():
            before = self._before.get(path, value)
            # After a jump, a number that is worked out from others has moved by more than a tick's worth.
            if (value != before or path in self._changes) and not self._has_jumped:
                changes = self._changes.get(path) or _Changes(is_late=path in self._older)
                self._changes[path] = changes.after(before, value, ticks)
            self.has_schedule |= value != before
            if self.by_epochs and path in watched_paths and type(self._slots[path].value) is int:
                self._recomputed |= {path}
        self._older, self._before = self._before, now
        # An epoch has several steps, so only a counter of epochs moves by one in each.
        rates = self._rates()
        own = {path for path, rate in rates.items() if rate == 1 or not self.by_epochs}
        progress.has_schedule = self.has_schedule
        progress.has_new_counter = self.by_epochs and not own <= watched_paths
        progress.thresholds = defaultdict(set)
        for path, limit, site in self._thresholds:
            # Where no loop tells the number of epochs, a limit on the steps may be what ends them.
            may_end = path in rates and progress.horizon is None and (path, limit) in self._limits
            if (path in own or may_end) and 0 < (
                ahead := (limit - now[path]) / rates[path]
            ) <= MAX_STEPS_AHEAD:
                progress.thresholds[site].add(
                    math.ceil(ahead) if path in own else max(math.ceil(ahead) - 1, 1)
                )

    def scalars(self) -> list[tuple[str, Any]]:
        """The job's flags and whole numbers. Floats are left out: they hold losses and averages."""
        return [(path, self._state_of(path, slot)) for path, slot in self._slots.items()]

    def _state_of(self, path: str, slot: _Slot) -> Any:
        if isinstance(slot.value, torch.Tensor):
            return None if slot.value.is_floating_point() else self._before.get(path)
        return None if isinstance(slot.value, float) else plain(slot.value)

    def _rates(self) -> dict[str, float]:
        rates = ((path, changes.rate(self.by_epochs)) for path, changes in self._jumpable())
        return {path: rate for path, rate in rates if rate}

    def _jumpable(self) -> Iterator[tuple[str, _Changes]]:
        """A learning rate is its scheduler's to move: its warm-up, carried on, would blow the weights up."""
        for path, changes in self._changes.items():
            is_rate = not changes.is_whole and _LEARNING_RATE.search(path)
            if path in self._before and not is_rate and path not in self._recomputed:
                yield path, changes

    def _jump_unwatched(self, steps: int) -> None:
        for path, changes in self._jumpable():
            if (ratio := changes.ratio()) and isinstance(self._slots[path].value, float):
                with contextlib.suppress(OverflowError):
                    self._before[path] *= ratio**steps
                    self._slots[path].store(self._before[path])
        for history in self._histories:  # So that `losses[-100]` exists.
            history.extend([history[-1]] * min(steps, MAX_PADDING) if history else ())

    def _numbers(self) -> dict[str, Any]:
        with unobserved():
            values = (
                (p, s.value.item() if torch.is_tensor(s.value) else s.value) for p, s in self._slots.items()
            )
            return {p: plain(v) for p, v in values if isinstance(v, (int, float)) and not isinstance(v, bool)}

    def _has_grown(self, path: str, name: Any, value: Any) -> bool:
        if not isinstance(value, (list, dict, set, deque)):
            return False
        before, self._lengths[path, name] = self._lengths.get((path, name), len(value)), len(value)
        if len(value) > before and isinstance(value, (list, deque)) and _is_number(value[-1]):
            self._histories.append(value)
        return len(value) != before

    def _collect(self) -> dict[str, _Slot]:
        slots: dict[str, _Slot] = {}
        seen: dict[int, Any] = {id(root): root for root in self.roots}
        counts: dict[Any, _Count] = {}
        self._histories = []
        pending = deque((str(index), root, 0) for index, root in enumerate(self.roots))
        with unobserved():
            while pending:
                path, holder, depth = pending.popleft()
                for name, value, store in members_of(holder):
                    if isinstance(value, itertools.count):
                        counts[value] = counts.get(value) or _Count(value)
                        value = counts[value]
                        store(value)
                    if isinstance(value, (int, float, str)) or _is_scalar_tensor(value):
                        slots[f"{path}.{name}"] = _Slot(value, store)
                    elif value is not None and id(value) not in seen and depth < MAX_DEPTH:
                        seen[id(value)] = value
                        moves_on = isinstance(value, Iterator) or self._has_grown(path, name, value)
                        self.has_schedule |= moves_on
                        self._has_sequence |= moves_on and not isinstance(value, _Count)
                        pending.append(
                            (f"{path}.{name}", value, 0 if isinstance(value, nn.Module) else depth + 1)
                        )
        self.holders = seen
        return slots


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) or _is_scalar_tensor(value)


def _is_scalar_tensor(value: Any) -> bool:
    if type(value) is not torch.Tensor or value.layout is not torch.strided or value.is_meta:
        return False
    return value.numel() == 1 and not value.requires_grad and not value.is_inference()
