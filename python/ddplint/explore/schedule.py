"""Chooses the ticks to run: the first few, all if they are cheap, and those at a counter's thresholds.

A tick is a step or, where epochs are shortened, an epoch. Work is counted in operators and not in
seconds, so that the same job always gets the same report.
"""

from __future__ import annotations

from collections.abc import Sequence

from ddplint.explore.protocol import Gap, Progress

MIN_TICKS, FIRST_TICKS = 3, 16
"""Counters show their thresholds in three."""
FIRST_OPERATIONS = 12_000
"""What the first ticks may cost."""
WHOLE_RUN_OPERATIONS = 120_000
"""What it may cost to run a script to its end, which is the best evidence there is."""
OPERATIONS_PER_STEP = 60
"""What the recording of a step costs beside its operators."""
MIN_BLIND_TICKS = 200
"""A script that does not tell its length is followed only if the budget pays for this many."""
CHEAP_TICK = 3_000
MAX_THRESHOLDS = 48


class Schedule:
    def __init__(self, has_end: bool) -> None:
        self.has_end = has_end
        self.tick = 0
        self.has_jumped = False
        self.gap: Gap | None = None
        self._wanted = set(range(1, MIN_TICKS + 1))
        self._thresholds: set[int] = set()
        self._spent = self._spent_in_tick = 0

    def spend(self, operations: int) -> None:
        self._spent_in_tick += operations + OPERATIONS_PER_STEP

    def end_tick(self, progress: Sequence[Progress]) -> int | None:
        """How many ticks to skip before the next; None when none is left to run."""
        cost, self._spent_in_tick = self._spent_in_tick, 0
        self.tick, self._spent = self.tick + 1, self._spent + cost
        horizon = max((each.horizon for each in progress if each.horizon), default=None)
        # A job never ends by itself, and its first steps are all that shows a schedule that has no counter.
        is_scheduled = not self.has_end and any(each.has_schedule for each in progress)
        is_early = self.tick < FIRST_TICKS and (is_scheduled or self._spent < FIRST_OPERATIONS)
        if is_early or self._can_run_whole(cost, horizon):
            self._wanted.add(self.tick + 1)
        self._plan_jumps(progress, horizon, is_cheap=cost < CHEAP_TICK)

        upcoming = min((tick for tick in self._wanted if tick > self.tick), default=None)
        if upcoming is None:
            return None
        skipped, self.tick = upcoming - self.tick - 1, upcoming - 1
        self.has_jumped |= skipped > 0
        return skipped

    def _can_run_whole(self, cost: int, horizon: int | None) -> bool:
        if not self.has_end or self.has_jumped or self._spent >= WHOLE_RUN_OPERATIONS:
            return False
        # One costly tick, as with a validation, says little about the others.
        usual = min(cost, self._spent // self.tick)
        return usual * (horizon or MIN_BLIND_TICKS) <= WHOLE_RUN_OPERATIONS

    def _plan_jumps(self, progress: Sequence[Progress], horizon: int | None, is_cheap: bool) -> None:
        if self.tick + 1 in self._wanted and self.tick > FIRST_TICKS and not self.has_jumped:
            return  # While every tick is run, a threshold that comes back would only use up the limit.
        for tick in sorted({self.tick + ahead for each in progress for ahead in each.thresholds}):
            if tick in self._thresholds or tick > (horizon or tick):
                continue
            if len(self._thresholds) == MAX_THRESHOLDS:
                self.gap = Gap("budget", f"the job's counters have more than {MAX_THRESHOLDS} thresholds")
                return
            self._thresholds.add(tick)
            # The counter holds the threshold as the next tick begins, and has passed it in the one after.
            self._wanted.update(range(tick - 1, tick + 4) if is_cheap else range(tick + 1, tick + 3))
