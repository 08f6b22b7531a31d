"""Decides which steps the ranks run, and in which ways. It looks for variety and judges nothing.

A pass follows the program's natural run, along the ticks that `schedule` picks. When a step shows a
new source of variation, a snapshot of the ranks runs it again in other ways. A script that the first
pass did not follow to its end gets a second, with epochs of a few batches.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ddplint.explore import trials
from ddplint.explore.alternatives import DRY_SAMPLES, Alternatives, NaturalStep, first_error
from ddplint.explore.graph_writer import GraphWriter
from ddplint.explore.link import Link
from ddplint.explore.protocol import Error, Gap, Layout, Record, Restart, Shortening, ShortEpoch
from ddplint.explore.ranks import MAX_STEPS_AHEAD, RankRaised, Ranks
from ddplint.explore.schedule import Schedule
from ddplint.explore.trials import Trial
from ddplint.host.sandbox import Snapshot
from ddplint.job_error import JobError

WARM_UP_STEPS = 3
"""DDP treats each of these differently, so alternatives that change a step's events are tried in all."""
MAX_STEPS_IN_TICK = 64
SNAPSHOT_OPERATIONS = 10_000
"""Steps that cost more than this are dearer to run again than a new snapshot is."""
MAX_REAL_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class Manner:
    """How the kinds of program differ to the scheduler."""

    front_end: str
    noun: str
    has_end: bool
    """It has loops of its own, and its first step also builds the model and loads the data."""
    optional_trials: Callable[[int], int]
    """How many resamples a step of so many operators gets, and as many pairs and forced branches."""


JOB = Manner("eager", "job", False, lambda operations: max(100_000 // max(operations, 1), DRY_SAMPLES))
SCRIPT = Manner("script", "script", True, lambda operations: 6_000 // (operations + 1_000))


class Assignment(NamedTuple):
    """What a rank process is told as it is forked."""

    layout: Layout
    position: int
    link: Link
    shortening: Shortening
    real_weights: bool


def explore(
    manner: Manner, layout: Layout, torch_version: str, deadline: float, may_use_real_weights: bool = False
) -> Assignment | str:
    """Returns the graph in the calling process, and an assignment in each rank that it forks."""
    files, real_weights = Snapshot(), False
    writer = GraphWriter(layout, manner.front_end, torch_version)
    shortening: Shortening = {}
    while True:
        ranks = Ranks(len(layout.ranks), manner.noun, deadline)
        if role := ranks.start():
            return Assignment(layout, *role, shortening, real_weights)
        current = _Pass(manner, ranks, writer, may_use_real_weights and not real_weights)
        try:
            current.run()
            if shortening or not (shortening := current.shortening()):
                ranks.kill()
                return writer.text()
            writer.short_epochs = [
                dict(zip(("file", "line", "dataset"), name, strict=True), **vars(short))
                for name, short in shortening.items()
            ]
        except Restart as restart:
            layout, real_weights = _widened(layout, restart), real_weights or restart.real_weights
            writer, shortening = GraphWriter(layout, manner.front_end, torch_version), {}
        except BaseException:
            ranks.close()
            raise
        ranks.close()
        files.restore()


def _widened(layout: Layout, restart: Restart) -> Layout:
    size = restart.size or layout.size
    ranks = tuple(sorted(rank for rank in {*layout.ranks, *restart.ranks} if rank < size))
    by_hand = layout.by_hand if restart.by_hand is None else restart.by_hand
    return dataclasses.replace(layout, size=size, ranks=ranks, by_hand=by_hand)


class _Pass:
    def __init__(self, manner: Manner, ranks: Ranks, writer: GraphWriter, may_use_real_weights: bool) -> None:
        self.manner, self.ranks, self.writer = manner, ranks, writer
        self.may_use_real_weights = may_use_real_weights
        self.by_epochs = bool(writer.short_epochs)
        self.alternatives = Alternatives(ranks, writer)
        self.schedule = Schedule(manner.has_end)
        self.last: NaturalStep | None = None
        self._since_snapshot: list[NaturalStep] | None = None
        """The steps that the snapshot has yet to run; None without a snapshot."""
        self._repeats_until = 0

    def run(self) -> None:
        self.ranks.collect()  # Each answers when it is ready for its first step.
        skipped: int | None = 0
        steps_in_tick = 0
        while skipped is not None and (step := self._take_step(skipped)):
            if any(record.error or record.is_last or record.is_stalled for record in step.records):
                break
            self._vary(step)
            self.schedule.spend(step.records[0].operations)
            steps_in_tick = 0 if step.records[0].progress.ticked else steps_in_tick + 1
            if steps_in_tick > MAX_STEPS_IN_TICK:
                self.writer.note(
                    Gap("not_reached", f"a shortened epoch was left after {MAX_STEPS_IN_TICK} steps")
                )
                break
            skipped = 0 if steps_in_tick else self.schedule.end_tick([each.progress for each in step.records])
        if self.schedule.gap:
            self.writer.note(self.schedule.gap)
        if self.by_epochs and self.last:
            epoch = self.last.records[0].progress.epoch
            self.writer.note(
                Gap("stand_in", f"epochs were cut to a few batches, and followed up to epoch {epoch}")
            )

    def _take_step(self, skipped: int) -> NaturalStep | None:
        """None if the step is of no use, which the graph's gaps then explain."""
        number = (self.last.number if self.last else 0) + 1 + (0 if self.by_epochs else skipped)
        self._keep_snapshot_close()
        try:
            records = self.alternatives.run(Trial(), skipped, stops_at_error=True)
        except RankRaised as raised:
            self._check_weights(is_in_doubt=True, hollow_elements=raised.hollow_elements)
            self._note_failure(raised.error, number)
            return None
        if self.ranks.has_lost_step:
            self.writer.note(
                Gap("budget", f"one rank waits while others take more than {MAX_STEPS_AHEAD} steps")
            )
            return None
        if error := first_error(records):
            if self.schedule.has_jumped or self.by_epochs:  # That may be why torch refuses.
                self._note_failure(error, number)
                return None
            for record in records:
                record.execution["events"] += (
                    [record.error.event] if record.has_failed and record.error else []
                )
        if not self.last and not self.by_epochs:
            invented = any(decision.invented for record in records for decision in record.decisions.values())
            self._check_weights(invented, records[0].hollow_elements)
            self.writer.owners = self.ranks.owners()
        before = self.last.after if self.last else self.writer.starts
        self.last = NaturalStep(number, skipped, records, before, self.writer.new_states())
        self.writer.add(records, before, self.last.after, number, Trial())
        return self.last

    def _check_weights(self, is_in_doubt: bool, hollow_elements: int) -> None:
        """A small job whose first step may have been misled by made-up values gets real ones."""
        if (
            is_in_doubt
            and not self.last
            and self.may_use_real_weights
            and 0 < hollow_elements <= MAX_REAL_ELEMENTS
        ):
            raise Restart(real_weights=True)

    def _note_failure(self, error: Error, number: int) -> None:
        if not self.last and not self.by_epochs:
            raise JobError(error.text)
        if error.kind != "other" and self.schedule.has_jumped:  # Skipping broke an assumption of its own.
            gap = Gap("declined", f"step {number} was not reached: after skipping ahead, {error.headline}")
        elif error.kind == "exhausted":
            gap = Gap("data_ran_out", f"step {number} was not reached: {error.headline}")
        else:
            when = "with shortened epochs" if self.by_epochs else f"in step {number}"
            gap = Gap("raised", f"{when} {error.headline}")
        self.writer.note(gap._replace(stack=error.stack))

    def _keep_snapshot_close(self) -> None:
        is_buildup = self.manner.has_end and not self.last
        if (
            self.by_epochs
            or is_buildup
            or (self.last and not all(each.can_fork for each in self.last.records))
        ):
            self._since_snapshot = None
        elif (
            self._since_snapshot is None
            or sum(step.records[0].operations for step in self._since_snapshot) > SNAPSHOT_OPERATIONS
        ):
            self.ranks.take_snapshot()
            self._since_snapshot = []

    def _vary(self, step: NaturalStep) -> None:
        budget = self.manner.optional_trials(step.records[0].operations)
        is_new = self._is_worth_varying(step.records, budget) and self.alternatives.is_new_kind(step.records)
        if self._since_snapshot is None:
            return
        if is_new or step.number <= self._repeats_until:
            with self.ranks.visiting_snapshot():
                for earlier in self._since_snapshot:
                    self.alternatives.run(Trial(), earlier.skipped)
                self._since_snapshot = []
                # With deep accumulation, only the last micro-batch is worth running in several ways.
                depth = min(record.progress.backwards for record in step.records)
                if self.manner.has_end and depth > 2:
                    self.ranks.advance(step.skipped, depth - 1)
                if is_new:
                    self.alternatives.try_all(step, budget)
                for trial in [] if is_new else list(self.alternatives.routines.values()):
                    self.alternatives.attempt(step, trial)
            if is_new and len(self.alternatives.routines) > 1:
                self._repeats_until = WARM_UP_STEPS
        self._since_snapshot.append(step)

    def _is_worth_varying(self, records: list[Record], budget: int) -> bool:
        has_draws = bool(trials.sources(records))
        if has_draws and not all(record.can_fork for record in records):
            message = "its random branches cannot be steered, since it uses ZeroMQ, which no fork survives"
            self.writer.note(Gap("unmodelled", message))
        if not budget and any(each.forcible for record in records for each in record.decisions.values()):
            message = "the model is too large to try each test on its data the other way too"
            self.writer.note(Gap("not_forced", message))
        return bool(budget) or has_draws

    def shortening(self) -> Shortening:
        """For the second pass; empty if it would show nothing new."""
        records = self.last.records if self.last else []
        is_over = any(record.error or record.is_stalled for record in records)
        if not self.schedule.has_jumped and (is_over or all(record.is_last for record in records)):
            return {}
        found = {}
        for name, facts in records[0].progress.loaders.items():
            every = [record.progress.loaders.get(name, facts) for record in records]
            if facts.batches_per_step:
                lengths = [each.length for each in every if each.length is not None]
                odd = sorted({position for each in every for position in each.odd_batches})
                shortest = min(lengths) if len(lengths) == len(every) else None
                found[name] = ShortEpoch(shortest, facts.batches_per_step, tuple(odd))
        return found
