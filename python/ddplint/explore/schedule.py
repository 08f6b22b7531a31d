"""Decides which of a script's steps to run. It looks for variety and judges nothing.

The script runs twice. The first pass has its real loaders, tries alternatives, and jumps to each
step where a counter meets a threshold. The second has epochs of a few batches, among them one of each
kind, and jumps by epochs.
"""

from __future__ import annotations

import os
import traceback
from typing import Any, NoReturn, cast

from ddplint.explore import trials
from ddplint.explore.alternatives import Alternatives, SpineStep, has_failed, is_refusal
from ddplint.explore.graph_writer import GraphWriter
from ddplint.explore.link import Link
from ddplint.explore.protocol import RANKS, Record
from ddplint.explore.ranks import Ranks
from ddplint.explore.script_protocol import ScriptRecord, Shortening, ShortEpoch
from ddplint.explore.trials import Trial
from ddplint.host.sandbox import Snapshot
from ddplint.job_error import JobError
from ddplint.programs.settings import Settings

# A tick is a step in the first pass and an epoch in the second. Counters show their thresholds in three.
MIN_TICKS, NATURAL_TICKS = 3, 16
NATURAL_OPERATIONS = 12_000
"""Ticks beyond the first few are run only while a pass has cost less than this."""
OPTIONAL_OPERATIONS, OPERATIONS_PER_FORK = 6_000, 1_000
MAX_MILESTONES = 48
MAX_STEPS_IN_TICK = 64


class _ScriptRaised(Exception):
    pass


class _Ranks(Ranks):
    """What an alternative writes is undone with it."""

    _snapshot: Snapshot | None = None

    def branch(self) -> None:
        self._snapshot = self._snapshot or Snapshot()
        super().branch()

    def rewind(self) -> None:
        super().rewind()
        if self._snapshot:
            self._snapshot.restore()
        self._snapshot = None

    def _receive(self, rank: int) -> tuple[str, Any]:
        kind, value = super()._receive(rank)
        # The other rank may be waiting for this one on a channel of the script's own.
        if isinstance(value, Record) and has_failed([value]) and not self._snapshot:
            raise _ScriptRaised(value.error)
        return kind, value

    def advance(self, skipped: int) -> None:
        """Run to the place in the next step from which alternatives start."""
        self._tell("advance", [skipped] * self.count)
        self.collect()


class _Alternatives(Alternatives):
    def budget(self, record: Record) -> int:
        return OPTIONAL_OPERATIONS // (record.operations + OPERATIONS_PER_FORK)


class _Pass:
    def __init__(self, ranks: _Ranks, writer: GraphWriter, by_epochs: bool) -> None:
        self.ranks, self.writer, self.by_epochs = ranks, writer, by_epochs
        self.alternatives = _Alternatives(ranks, writer)
        self.records: list[ScriptRecord] = []
        self.has_jumped = False
        self._states = writer.starts
        self._number = self._tick = self._operations = 0
        self._wanted = set(range(1, MIN_TICKS + 1))
        self._milestones: set[int] = set()

    def run(self) -> None:
        try:
            self._follow()
        except _ScriptRaised as error:
            self._note_failure(str(error))

    def _follow(self) -> None:
        records, after = self.ranks.collect(), self.writer.new_states()
        untimed = 0
        while self._add(records, after):
            untimed = 0 if self.records[0].ticked else untimed + 1
            skipped = 0 if untimed else self._next_jump()
            if untimed > MAX_STEPS_IN_TICK:
                self.writer.remark(
                    f"a shortened epoch was left after {MAX_STEPS_IN_TICK} steps", hides_branches=True
                )
            if skipped is None or untimed > MAX_STEPS_IN_TICK:
                break
            self.ranks.advance(skipped)
            after = self.writer.new_states()
            if not self.by_epochs and self._is_worth_varying():
                self._vary(after)
            records = self.alternatives.run(Trial())

    def _add(self, records: list[ScriptRecord], after: list[int]) -> bool:
        """Returns whether the script can go on."""
        self._number += 1
        if not self.records and not self.by_epochs:
            self.writer.owners = self.ranks.owners()
        self.records = records
        self.writer.epoch = records[0].epoch if self.by_epochs else -1
        self.writer.add([*records], self._states, after, self._number, Trial())
        self._states, self._operations = after, self._operations + records[0].operations
        return not any(record.error or record.is_last for record in records)

    def _note_failure(self, error: str) -> None:
        if not self.records and not self.by_epochs:
            raise JobError(error)
        headline = error.splitlines()[0]
        if is_refusal(headline) and (self.has_jumped or "StopIteration" in headline):  # Our own doing.
            self.writer.remark(
                f"the schedule was not followed to its end: after skipping ahead, {headline}",
                hides_branches=self.has_jumped,
            )
        elif self.by_epochs:
            self.writer.give_up(f"with shortened epochs {headline}")
        else:
            self.writer.give_up(f"in step {self._number + 1} {headline}")

    def _next_jump(self) -> int | None:
        """How many ticks to skip before the next; None when none is left to run."""
        self._tick += 1
        is_cheap = self._operations < NATURAL_OPERATIONS
        if self._tick < NATURAL_TICKS and is_cheap:
            self._wanted.add(self._tick + 1)
        horizon = None if self.by_epochs else self.records[0].horizon
        for milestone in sorted({self._tick + ahead for r in self.records for ahead in r.milestones}):
            if milestone in self._milestones or milestone > (horizon or milestone):
                continue
            if len(self._milestones) == MAX_MILESTONES:
                self.writer.give_up(f"the script's counters have more than {MAX_MILESTONES} thresholds")
                break
            self._milestones.add(milestone)
            self._wanted.update(range(milestone + 1, milestone + (4 if is_cheap else 3)))
        upcoming = [tick for tick in self._wanted if tick > self._tick]
        if not upcoming:
            return None
        skipped = min(upcoming) - self._tick - 1
        self._tick += skipped
        self._number += 0 if self.by_epochs else skipped
        self.has_jumped |= skipped > 0
        return skipped

    def _is_worth_varying(self) -> bool:
        """The next step cannot be seen before it runs, so the last one speaks for it."""
        affordable = self.alternatives.budget(self.records[0]) > 0
        has_draws = bool(trials.sources([*self.records]))
        if not all(record.can_fork for record in self.records):
            if has_draws:
                self.writer.give_up(
                    "its random branches cannot be steered, since it uses ZeroMQ, which no fork survives"
                )
            return False
        if not affordable and any(d.forcible for r in self.records for d in r.decisions.values()):
            self.writer.remark(
                "the model is too large to try each test on its data the other way too", hides_branches=True
            )
        return (affordable or has_draws) and self.alternatives.is_new_kind([*self.records])

    def _vary(self, after: list[int]) -> None:
        self.ranks.branch()
        records = cast(list[ScriptRecord], self.alternatives.run(Trial()))
        self.ranks.rewind()
        if not any(record.error or record.is_last or record.ended_before_plan for record in records):
            self.alternatives.mark_as_varied([*self.records])
            self.alternatives.try_all(SpineStep(self._number + 1, 0, [*records], self._states, after))
            self.ranks.rewind()

    def shortening(self) -> Shortening:
        """For the second pass; empty if it would show nothing new."""
        if not self.has_jumped and all(record.is_last for record in self.records):
            return {}
        found = {}
        for name, facts in self.records[0].loaders.items():
            every = [record.loaders.get(name, facts) for record in self.records]
            if facts.batches_per_step:
                lengths = [each.length for each in every]
                odd = sorted({position for each in every for position in each.odd_batches})
                shortest = None if None in lengths else min(cast(list[int], lengths))
                found[name] = ShortEpoch(shortest, facts.batches_per_step, tuple(odd))
        return found


def explore(settings: Settings) -> tuple[int, Link, Shortening]:
    """Returns only in the rank processes that it forks. The caller itself ends with the result."""
    writer = GraphWriter(RANKS, "script")
    shortening: Shortening = {}
    try:
        while True:
            files, ranks = Snapshot(), _Ranks(RANKS, settings.deadline)
            if role := ranks.start():
                return *role, shortening
            current = _Pass(ranks, writer, by_epochs=bool(shortening))
            try:
                current.run()
            finally:
                ranks.kill()
            if shortening:
                writer.remark(f"epochs were cut to a few batches, and followed up to epoch {writer.epoch}")
            if shortening or not (shortening := current.shortening()):
                conclude(settings, ".json", writer.text())
            writer.short_epochs = [
                dict(zip(("file", "line", "dataset"), name, strict=True), **vars(short))
                for name, short in shortening.items()
            ]
            ranks.close()
            files.restore()
    except JobError as error:
        conclude(settings, ".error", str(error).replace("the job", "the script", 1))
    except Exception:
        conclude(settings, ".error", f"this is a fault in ddplint: {traceback.format_exc()}")


def conclude(settings: Settings, suffix: str, text: str) -> NoReturn:
    settings.file(suffix).write_text(text, errors="replace")
    settings.file(".done").touch()
    os._exit(0)
