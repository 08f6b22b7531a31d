"""Chooses the ticks to run: the first few, all if they are cheap, and otherwise those that may differ.

A tick is a step or, where epochs are shortened, an epoch. Work is counted in operators and not in
seconds, so that the same job always gets the same report.
"""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ddplint.explore.protocol import Gap, Progress
from ddplint.observe.branches import conditionals_in
from ddplint.observe.sites import Frame, Stack, is_library

MIN_TICKS, FIRST_TICKS = 3, 16
"""Counters show their thresholds in three."""
FIRST_OPERATIONS = 12_000
"""What the first ticks may cost."""
WHOLE_RUN_OPERATIONS = 160_000
"""What it may cost all the ranks together to run a script to its end, which is the best evidence there is."""
OPERATIONS_PER_STEP = 60
"""What the recording of a step costs beside its operators."""
MIN_BLIND_TICKS, BLIND_SHARE = 50, 4
"""A script that does not tell its length gets that part of the budget, if it pays for so many ticks."""
CHEAP_TICK = 1_000
MAX_THRESHOLDS, MAX_CHEAP_THRESHOLDS = 48, 192
PROBE_OPERATIONS, MAX_PROBES = 10_000, 32
"""Probes find the schedules whose counter was lost from sight, as in `exp(-step / 10)`."""
ENDLESS_HORIZON, MAX_FAR_PROBES = 1_000_000, 6
"""Past a first epoch, if their number is not known. Each of these probes ends one, with its validation."""
MAX_LOOPS = 64
"""How many loops, one after another, are each followed to their end."""
RETRY_EFFORT = 5


@dataclass(frozen=True)
class Caution:
    """What an earlier try of the pass, which ended in an error that ddplint may have caused, has taught."""

    effort: int = 1
    """Multiplies what running every tick may cost."""
    avoided: frozenset[int] = frozenset()
    probes: bool = True


class Schedule:
    def __init__(self, has_end: bool, ranks: int, caution: Caution, by_epochs: bool = False) -> None:
        self.has_end, self.caution = has_end, caution
        self.tick = 0
        self.has_jumped = self.is_probing = self.is_cheap = False
        self.is_worth_walking = True
        self.gap: Gap | None = None
        self._whole_run = caution.effort * WHOLE_RUN_OPERATIONS // ranks
        self._whole_run //= 4 if by_epochs else 1  # Shortened epochs are weaker evidence.
        self._wanted = set(range(1, MIN_TICKS + 1))
        self._probes: set[int] = set()
        self._thresholds: dict[Frame, list[int]] = defaultdict(list)
        self._horizons: set[int] = set()
        self._probed_until = self._landing = 0
        self._spent = self._spent_in_tick = 0
        self._whole_cost: int | None = None

    def spend(self, operations: int) -> int:
        """Returns what the present tick has cost so far."""
        self._spent_in_tick += operations + OPERATIONS_PER_STEP
        return self._spent_in_tick

    def end_tick(self, progress: Sequence[Progress]) -> int | None:
        """How many ticks to skip before the next; None when none is left to run."""
        cost, self._spent_in_tick = self._spent_in_tick, 0
        self.tick, self._spent = self.tick + 1, self._spent + cost
        horizon = max((each.horizon for each in progress if each.horizon), default=None)
        usual = min(cost, self._spent // self.tick) if not self.has_jumped else cost
        # A job never ends by itself, and its first steps are all that shows a schedule that has no counter.
        has_schedule = any(each.has_schedule for each in progress)
        is_early = self.tick < FIRST_TICKS and (
            (has_schedule and not self.has_end)
            or self._spent < FIRST_OPERATIONS
            or any(each.has_new_counter for each in progress)
        )
        is_open = any(each.may_go_on for each in progress)
        is_walking = self._can_run_whole(usual, None if is_open else horizon)
        if is_early or is_walking:
            self._wanted.add(self.tick + 1)
        if not is_walking:
            self._follow_new_loop(horizon)
            self.is_cheap = usual < CHEAP_TICK
            self._plan_jumps(progress, None if is_open else horizon, self.is_cheap)
            if self.tick + 1 not in self._wanted and has_schedule and self.caution.probes:
                if is_open and self.tick >= (horizon or 0):
                    self._plan_probes(self._far_end(usual), usual, MAX_FAR_PROBES)
                else:
                    self._plan_probes(horizon, usual, MAX_PROBES)

        ahead = (self._wanted | self._probes) - self.caution.avoided
        upcoming = min((tick for tick in ahead if tick > self.tick), default=None)
        if upcoming is None:
            return None
        skipped, self.tick = upcoming - self.tick - 1, upcoming - 1
        self.is_probing = upcoming not in self._wanted
        if skipped:
            self.has_jumped, self._landing = True, upcoming
        return skipped

    def after_error(self) -> Caution | None:
        """How to run the pass again, so as to get past an error that followed a jump."""
        if self.caution.effort == 1 and (self._whole_cost or 0) in range(1, RETRY_EFFORT * self._whole_run):
            return Caution(RETRY_EFFORT)
        rest = itertools.takewhile(self._wanted.__contains__, itertools.count(self.tick + 2))
        avoided = self.caution.avoided | {*range(self._landing, self.tick + 2), *rest}
        is_more_to_see = max(self._wanted | self._probes) > max(avoided)
        keeps_probing = self.caution.probes and not self.is_probing
        return Caution(self.caution.effort, avoided, keeps_probing) if is_more_to_see else None

    def _can_run_whole(self, usual: int, horizon: int | None) -> bool:
        """`usual` leaves out that one tick can be costly, as with a validation."""
        if not self.has_end or self.has_jumped or not (self.is_worth_walking or self.caution.effort > 1):
            return False
        self._whole_cost = horizon and self._spent + usual * max(horizon - self.tick, 0)
        blind_cost = BLIND_SHARE * max(usual * MIN_BLIND_TICKS, self._spent)
        return (self._whole_cost or blind_cost) <= self._whole_run

    def _far_end(self, usual: int) -> int:
        """Of epochs whose number is not known. Most probes so far off are lost, so they must be cheap."""
        return ENDLESS_HORIZON if usual < CHEAP_TICK else max(self._wanted)

    @property
    def last_limit(self) -> int:
        """Among epochs, the most that a `while` loop or a framework's trainer would run."""
        ticks = (max(known, default=0) for site, known in self._thresholds.items() if _may_end_loop(site))
        return max(ticks, default=0)

    def _follow_new_loop(self, horizon: int | None) -> None:
        if horizon is None or horizon in self._horizons:
            return
        if len(self._horizons) == MAX_LOOPS:
            self.gap = Gap("budget", f"only the first {MAX_LOOPS} of its training loops were followed")
            return
        self._wanted.update(range(self.tick, self.tick + MIN_TICKS) if self._horizons else ())
        self._horizons.add(horizon)

    def _plan_jumps(self, progress: Sequence[Progress], horizon: int | None, is_cheap: bool) -> None:
        limit = MAX_CHEAP_THRESHOLDS if is_cheap else MAX_THRESHOLDS
        for site, aheads in (item for each in progress for item in each.thresholds.items()):
            known = self._thresholds[site]
            for tick in sorted(self.tick + ahead for ahead in aheads):
                is_repeat = len(aheads) == 1 and _recurs(known, tick, 3 if is_cheap else 1)
                if tick in known or tick > (horizon or tick) or is_repeat or self.gap:
                    continue
                if len(set().union(*self._thresholds.values())) >= limit:
                    self.gap = Gap(
                        "budget", f"the counters have more than {limit} thresholds", Stack((site,))
                    )
                    return
                known.append(tick)
                # The counter holds the threshold as the next tick begins, and has passed it in the one after.
                self._wanted.update(range(tick - 1, tick + 4) if is_cheap else range(tick + 1, tick + 3))

    def _plan_probes(self, horizon: int | None, usual: int, most: int) -> None:
        """Half at growing distances, and half evenly spread. The last is at the end."""
        end = horizon or max(self._wanted if max(self._wanted) > self.tick else {0})
        end = end or (0 if self.has_jumped else ENDLESS_HORIZON)
        if end <= max(self._probed_until, self.tick) or self.gap:
            return
        self._probed_until, distance = end, end - self.tick
        count = min(PROBE_OPERATIONS // max(usual, 1), most) // 2 + 1
        for part in (index / count for index in range(1, count + 1)):
            self._probes |= {self.tick + round(distance**part), self.tick + round(distance * part)}


def _may_end_loop(site: Frame) -> bool:
    if is_library(site.file):
        return True
    found = conditionals_in(site.file).get(site.line)
    return found is not None and isinstance(found[0], ast.While)


def _recurs(known: list[int], tick: int, times: int) -> bool:
    """Whether a threshold comes back at about even distances, like that of `seen >= logged_at + 1000`."""
    distances = [later - earlier for earlier, later in itertools.pairwise([0, *known, tick])][-times - 1 :]
    return len(distances) > times and max(distances) <= 1.25 * min(distances) + 2
