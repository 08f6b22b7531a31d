"""Runs a step in the other ways that it could go, each forked from the state before it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ddplint.explore import trials
from ddplint.explore.graph_writer import GraphWriter
from ddplint.explore.protocol import Error, Gap, ParameterKey, Record
from ddplint.explore.ranks import Ranks
from ddplint.explore.schedule import CHEAP_TICK
from ddplint.explore.steering import MAX_STEERED_TRIALS, Steering, paths_of
from ddplint.explore.trials import HIGH, Source, Trial
from ddplint.observe.sites import Frame, is_library

MAX_FORKED_STEPS = 12
DRY_SAMPLES, MAX_SAMPLES, SAMPLES_FOR_SIBLINGS = 8, 40, 160
RESAMPLED_OPERATIONS = 6_000
"""In all, for a script. Its own next batches show as much as other seeds do."""
STEPS_AFTER_CHANGE = 2
"""How far to follow an alternative that leaves another state than the natural step does."""
_TRAINING_EVENTS = ("forward", "run", "update", "change")


@dataclass
class NaturalStep:
    """A step as it ran with nothing steered, between the states `before` and `after` of each rank."""

    number: int
    skipped: int
    records: list[Record]
    before: list[int]
    after: list[int]


@dataclass
class Tried:
    """The sites that have been varied, in any pass."""

    steered: set[Frame] = field(default_factory=set)
    inert: set[Frame] = field(default_factory=set)
    """Draws that nothing was compared with, and whose ends changed no parameter or collective."""
    resampled: int = 0
    """What resamples have cost."""
    forced: set[Frame] = field(default_factory=set)
    outcomes: dict[Frame, set[bool]] = field(default_factory=lambda: defaultdict(set))


class Alternatives:
    def __init__(self, ranks: Ranks, writer: GraphWriter, tried: Tried) -> None:
        self.ranks, self.writer, self._tried = ranks, writer, tried
        self.routines: dict[Any, Trial] = {}
        """For each sequence of events seen at the present step, a trial that gives it."""
        self._shapes: set[Any] = set()
        self._features: set[Any] = set()
        self._kinds_varied = 0
        self._spare_samples = SAMPLES_FOR_SIBLINGS

    def run(self, trial: Trial, skipped: int = 0, stops_at_error: bool = False) -> list[Record]:
        records = self.ranks.step(
            [trial.plan(rank, skipped) for rank in range(self.ranks.count)], stops_at_error
        )
        for record in records:
            for site, decision in record.decisions.items():
                self._tried.outcomes[site] |= set() if trial.forced else decision.outcomes
        return records

    def is_new_kind(self, records: list[Record]) -> bool:
        """Whether a step has something to vary, and is unlike those that were varied so far."""
        return not _features(records, self.writer.front_end) <= self._features

    def mark_as_varied(self, records: list[Record]) -> None:
        self._features |= _features(records, self.writer.front_end)

    def try_all(self, step: NaturalStep, budget: int) -> None:
        """`budget` is how many resamples it may try, and as many pairs and forced branches."""
        self._shapes, self.routines = _shapes(step.records), {}
        self._kinds_varied += 1
        self._tried.steered.update(source.site for source in trials.sources(step.records))
        if self._kinds_varied > MAX_FORKED_STEPS:
            message = f"it has more than {MAX_FORKED_STEPS} kinds of steps with random branches"
            for draw in list(trials.sources(step.records).values())[:1]:
                self.writer.note(Gap("budget", message, draw.stack))
            return
        self.mark_as_varied(step.records)
        self._steer(step)
        self._resample(step, budget)
        pairs = trials.pairs(trials.sources(step.records))
        for trial in itertools.islice(itertools.chain(self._forcings(step.records), pairs), budget):
            self.attempt(step, trial)

    def untried(self, step: NaturalStep, with_chance: bool, with_forced: bool) -> list[Trial]:
        """A few trials for each site that no earlier step had."""
        records = step.records
        found, steered = self._forcings(records) if with_forced else [], self._tried.steered
        # In the first step a job may be reading the time from which it will count.
        for kind in ("route", "clock") if step.number > 1 else ("route",):
            every = trials.sources(records, kind)
            new = {source.site for source in every} - steered
            if first := min((source.ranks for source in every if source.site in new), default=None):
                found.append(Trial(tuple((source, HIGH) for source in every if source.ranks == first)))
                steered.update(source.site for source in every if source.ranks == first)
        for source, draw in trials.sources(records).items() if with_chance else ():
            if source.site not in steered:
                steered.add(source.site)
                found += (Trial(((source, steer),)) for steer in trials.steers(draw))
        return found

    def _resample(self, step: NaturalStep, budget: int) -> None:
        reads = [_reads(record) for record in step.records]
        dry = 0
        for sample in range(1, budget + 1):
            if self.writer.front_end == "script" and self._tried.resampled > RESAMPLED_OPERATIONS:
                break
            self._tried.resampled += step.records[0].cost
            known = len(self._shapes)
            reads += map(_reads, self.attempt(step, Trial(sample=sample)))
            dry = 0 if len(self._shapes) > known else dry + 1
            if dry >= DRY_SAMPLES or sample >= MAX_SAMPLES:
                if not self._spare_samples or not _awaits_sibling(reads):
                    break
                self._spare_samples -= 1

    def _steer(self, step: NaturalStep) -> None:
        is_costly = self.writer.front_end == "script" and step.records[0].cost >= CHEAP_TICK
        steering = Steering(step.records, self._tried.inert if is_costly else set())
        for trial in steering:
            steering.note(trial, self.attempt(step, trial))
        self._tried.inert |= steering.inert
        if steering.is_cut_short:
            self.writer.note(
                Gap("budget", f"the job's random branches need more than {MAX_STEERED_TRIALS} trials")
            )

    def _forcings(self, records: list[Record]) -> list[Trial]:
        """The other side of each test on data that has only ever gone one way."""
        found = []
        for rank, record in enumerate(records):
            for site, decision in record.decisions.items():
                if (
                    decision.forcible
                    and len(self._tried.outcomes[site]) == 1
                    and site not in self._tried.forced
                ):
                    self._tried.forced.add(site)
                    found.append(
                        Trial(forced=((Source(site, (rank,)), True not in self._tried.outcomes[site]),))
                    )
        return found

    def attempt(self, step: NaturalStep, trial: Trial) -> list[Record]:
        self.ranks.branch()
        records = self.run(trial, step.skipped)
        can_undo = all(record.can_undo for record in records)
        if error := first_error(records):
            self._note_failure(error, step.number, trial)
        else:
            self._shapes |= _shapes(records)
            self.mark_as_varied(records)
            if not trial.forced:
                self.routines.setdefault(_routine(records), trial)
            if [record.state for record in records] == [record.state for record in step.records]:
                self.writer.add(records, step.before, step.after, step.number, trial)
            else:
                self._follow(step, trial, records)
                can_undo = False
        # A fork costs more than a small step, so one is reused while its steps leave nothing behind.
        stateless = not any(r.changed_state or r.progress.has_schedule for r in (*records, *step.records))
        if any(record.error or record.is_stalled for record in records) or not (stateless or can_undo):
            self.ranks.rewind()
        elif not stateless:
            self.ranks.undo()
        return [] if error else records

    def _follow(self, step: NaturalStep, trial: Trial, records: list[Record]) -> None:
        before = step.before
        further = 1 if _only_reads_clock(trial, records, step.records) else STEPS_AFTER_CHANGE
        for later in range(further + 1):
            if later:
                records = self.run(Trial(sample=trial.sample))
            if later and (error := first_error(records)):
                self._note_failure(error, step.number + later, trial)
                return
            after = self.writer.new_states()
            self.writer.add(records, before, after, step.number + later, Trial() if later else trial)
            if any(record.error or record.is_last or record.is_stalled for record in records):
                return
            before = after

    def _note_failure(self, error: Error, number: int, trial: Trial) -> None:
        if trial.forced:  # No data is known to go that way.
            return
        if error.kind == "other":  # It may hide code that does run on a GPU.
            self.writer.note(
                Gap("raised", f"with other draws in step {number}, {error.headline}", error.stack)
            )
        else:
            self.writer.note(Gap("declined", f"some draws were not followed: {error.headline}", error.stack))


def first_error(records: list[Record]) -> Error | None:
    return next((record.error for record in records if record.has_failed), None)


def _only_reads_clock(trial: Trial, records: list[Record], natural: list[Record]) -> bool:
    """As for a log. The next step may still test that reading, but a later one takes its own."""
    clocks = {source.site for source in trials.sources(records, "clock")}
    is_clock = bool(trial.steers) and all(source.site in clocks for source, _ in trial.steers)
    are_alike = all(a.trail.values == b.trail.values for a, b in zip(records, natural, strict=True))
    return is_clock and are_alike and paths_of(records) == paths_of(natural)


def _features(records: list[Record], front_end: str) -> set[Any]:
    """What kind of step this is; empty if it has nothing to vary."""
    decisions = [item for record in records for item in record.decisions.items()]
    varying: set[Any] = {(source, bool(d.thresholds)) for source, d in trials.sources(records).items()}
    # Nearly every script logs its loss. A costly step affords so few resamples that the next ones show more.
    is_costly = front_end == "script" and records[0].cost >= CHEAP_TICK
    varying |= {
        (site, d.source)
        for site, d in decisions
        if d.source == "chance"
        or (d.source == "data" and (d.outcomes or not (is_costly and d.is_only_measured)))
    }
    if not varying or any(record.error for record in records):
        return set()
    schedule = {(site, outcome) for site, d in decisions if d.source == "step" for outcome in d.outcomes}
    if not is_costly:
        return varying | schedule | set(_routine(records))
    # A trainer's own logging and saving have no bearing on the draws, and make each trial dear.
    drawing = {source.site.file for source in trials.sources(records)}
    schedule = {each for each in schedule if each[0].file in drawing or not is_library(each[0].file)}
    training = {tuple(each for each in own if each[0] in _TRAINING_EVENTS) for own in _routine(records)}
    return varying | schedule | training


def _reads(record: Record) -> dict[ParameterKey, Frame]:
    return {read["parameter"]: read["stack"].site for read in record.execution["reads"]}


def _awaits_sibling(runs: list[dict[ParameterKey, Frame]]) -> bool:
    """Whether a line skips now one parameter and now another, like a loop over experts, but not yet each."""
    readers = {key: site for reads in runs for key, site in reads.items()}
    patterns: dict[Frame, set[tuple[bool, ...]]] = defaultdict(set)
    for key, site in readers.items():
        patterns[site].add(tuple(key in reads for reads in runs))
    return any(len(seen) > 2 and any(map(all, seen)) for seen in patterns.values())


def _routine(records: list[Record]) -> Any:
    """The kinds of events in a step, whichever parameters they are about."""
    return tuple(
        tuple(
            (event["type"], event.get("sync"), bool(event.get("undefined")))
            for event in record.execution["events"]
        )
        for record in records
    )


def _shapes(records: list[Record]) -> set[Any]:
    """The paths that the ranks took, and the parameters and sizes that they used."""
    found: set[Any] = set()
    for record in records:
        found.add(frozenset(node for node in record.execution["nodes"] if isinstance(node, ParameterKey)))
        found.add(tuple(event.get("payload") for event in record.execution["events"]))
        found.update((file, arc) for file, arcs in record.arcs.items() for arc in arcs)
    return found
