"""Orders a step's steered trials: each source in turn, and then those that only a steered run reaches.

Many sources are first steered together, in the overlapping pools of group testing.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterator

from ddplint.explore import trials
from ddplint.explore.protocol import Draw, ParameterKey, Record, Steer
from ddplint.explore.trials import Source, Trial
from ddplint.observe.sites import Frame

MAX_STEERED_TRIALS = 400
MAX_STEERS_FOUND_LATER = 12
"""For one site. Thresholds that move with the data would otherwise never stop being new."""
MAX_SITES_APART, SHARED_TRIALS = 30, 20
"""More sites than the first figure share as many trials as the second, for each end or range."""
Steered = tuple[Source, Steer]


class Steering:
    def __init__(self, records: list[Record], left_alone: Collection[Frame] = ()) -> None:
        """Those `left_alone` are steered only if they are now compared with something."""
        self.is_cut_short = False
        self.inert = {source.site for source in trials.sources(records)} - _compared(records)
        self._left_alone = self.inert.intersection(left_alone)
        self._natural = self._sources(records)
        self._paths = paths_of(records)
        self._seen: dict[Frame, set[Steer]] = defaultdict(set)
        self._shared: set[Trial] = set()
        self._done_in_pool: set[Steered] = set()
        self._pending: deque[tuple[Trial, Steered | None]] = deque(
            (trial, None) for trial in trials.extremes(self._natural)
        )
        """Each with the one steer that it is for, if a shared trial can make it needless."""
        self.note(Trial(), records)

    def _sources(self, records: list[Record]) -> dict[Source, Draw]:
        every = trials.sources(records).items()
        return {source: draw for source, draw in every if source.site not in self._left_alone}

    def __iter__(self) -> Iterator[Trial]:
        for left in range(MAX_STEERED_TRIALS, -1, -1):
            self._pending = deque(each for each in self._pending if each[1] not in self._done_in_pool)
            if not self._pending:
                return
            trial, purpose = self._pending.popleft()
            # The shared trials are over, and those that must follow do not fit.
            is_hopeless = self._shared and purpose and len(self._pending) >= left
            if not left or is_hopeless:
                self.is_cut_short = True
                return
            yield trial

    def note(self, trial: Trial, records: list[Record]) -> None:
        """Learn from a trial's records, of which a failed one has none."""
        reached = self._sources(records)
        # Other lines alone do not count: a cache of sizes takes them.
        if [path[1:] for path in paths_of(records)] != [path[1:] for path in self._paths]:
            self.inert -= {source.site for source, _ in trial.steers}
        for source, steer in trial.steers if trial in self._shared else ():
            draw = reached.get(source)
            # Where no rank took another path, there was no effect for one site to hide.
            if draw and (
                steer in _needing_no_trial_alone(draw)
                or (_is_blended(draw) and paths_of(records) == self._paths)
            ):
                self._done_in_pool.add((source, steer))
        fresh: dict[Source, list[Steered]] = defaultdict(list)
        for source, draw in reached.items():
            known = self._seen[source.site]
            is_first_sight = not trial.steers or source not in self._natural
            for steer in trials.steers(draw):
                if steer not in known and (is_first_sight or len(known) < MAX_STEERS_FOUND_LATER):
                    known.add(steer)
                    fresh[source].append((source, steer))
        for nth_steers in itertools.zip_longest(*fresh.values()):
            items = [item for item in nth_steers if item is not None]
            blended = [item for item in items if _is_blended(reached[item[0]])]
            for pool in filter(None, [blended, *share([item for item in items if item not in blended])]):
                self._shared.add(shared := _with(trial, pool))
                self._pending.appendleft((shared, None))
        self._pending.extend((_with(trial, [item]), item) for items in fresh.values() for item in items)


def _compared(records: list[Record]) -> set[Frame]:
    tests = (each for record in records for each in record.decisions.values() if each.outcomes)
    limited = {site for record in records for site, draw in record.draws.items() if draw.thresholds}
    return limited | {stack.site for test in tests for stack in test.draws}


def _is_blended(draw: Draw) -> bool:
    return draw.blended_escapes == draw.escapes


def paths_of(records: list[Record]) -> list[tuple[object, ...]]:
    """Of each rank: the lines that it took, the parameters that it used and what it sent."""
    return [
        (
            {(file, arc) for file, arcs in record.arcs.items() for arc in arcs},
            {node for node in record.execution["nodes"] if isinstance(node, ParameterKey)},
            [event.get("payload") for event in record.execution["events"]],
        )
        for record in records
    ]


def _needing_no_trial_alone(draw: Draw) -> list[Steer]:
    """In a pool, another site's steer can hide this one's effect, so most steers are also tried alone.

    The two ends need not be, since each lies in a range that is. Nor does the likeliest range, which
    an unsteered step is in anyway.
    """
    likeliest = max(trials.ranges(draw), key=lambda steer: steer.high - steer.low, default=None)
    return [*trials.ends(draw), likeliest] if likeliest else []


def share(items: list[Steered]) -> list[list[Steered]]:
    """Put each item into a set of trials of its own, unless there are few enough to go alone.

    The sets have one size, so none holds another: each item is also tried without any one other.
    """
    if len(items) <= MAX_SITES_APART:
        return []
    sizes = range(1, SHARED_TRIALS // 2 + 1)
    size = next((size for size in sizes if math.comb(SHARED_TRIALS, size) >= len(items)), sizes[-1])
    pools: list[list[Steered]] = [[] for _ in range(SHARED_TRIALS)]
    for item, members in zip(items, itertools.combinations(pools, size), strict=False):
        for pool in members:
            pool.append(item)
    return pools


def _with(base: Trial, added: list[Steered]) -> Trial:
    sites = {source.site for source, _ in added}
    return Trial((*(item for item in base.steers if item[0].site not in sites), *added))
