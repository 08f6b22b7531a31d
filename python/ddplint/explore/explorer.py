"""Decides which steps to run. It looks for variety and judges nothing.

The spine is the job's natural run, which jumps ahead to each step where a counter meets a
threshold. At each spine step with a new source of variation, alternatives fork from the state
before that step.
"""

from __future__ import annotations

from ddplint.explore.alternatives import Alternatives, SpineStep, first_error, has_failed, is_refusal
from ddplint.explore.graph_writer import GraphWriter
from ddplint.explore.protocol import Record
from ddplint.explore.ranks import Ranks
from ddplint.explore.trials import Trial
from ddplint.job_error import JobError

# Work is counted in operators, not seconds, so that the same job always gets the same report.
MIN_STEPS, NATURAL_STEPS = 3, 16
SPINE_OPERATIONS = 12_000
"""A job with no counter or iterator in sight gets only as many natural steps as this pays for."""
MAX_MILESTONES = 24
WARM_UP_STEPS = 3
"""DDP treats each of these differently, so alternatives that change the step's events are tried in all."""
MAX_REAL_ELEMENTS = 1 << 25


class NeedsRealWeights(Exception):
    """A branch depends on made-up values, and the job is small enough to compute real ones."""


class Explorer:
    def __init__(self, ranks: Ranks, may_use_real_weights: bool) -> None:
        self.ranks, self.may_use_real_weights = ranks, may_use_real_weights
        self.writer = GraphWriter(ranks.count)
        self.alternatives = Alternatives(ranks, self.writer)

    def explore(self) -> GraphWriter:
        owners = self.ranks.owners()
        self.ranks.branch()
        spine = self._run_spine()
        position, repeat_until = 0, -1
        for index, step in enumerate(spine):
            varied = self.alternatives.is_new_kind(step.records)
            if not varied and index > repeat_until:
                continue
            self.ranks.rewind()
            for earlier in spine[position:index]:
                self.alternatives.run(Trial(), earlier.skipped)
            position = index
            if varied:
                self.alternatives.try_all(step)
            else:
                for trial in list(self.alternatives.routines.values()):
                    self.alternatives.attempt(step, trial)
            if varied and len(self.alternatives.routines) > 1:
                repeat_until = max(repeat_until, WARM_UP_STEPS - 1)
        self.writer.owners = owners
        return self.writer

    def _run_spine(self) -> list[SpineStep]:
        spine: list[SpineStep] = []
        states, number, operations = self.writer.starts, 0, 0
        wanted = set(range(1, MIN_STEPS + 1))
        milestones: set[int] = set()
        while upcoming := [step for step in wanted if step > number]:
            skipped, number = min(upcoming) - number - 1, min(upcoming)
            records = self.alternatives.run(Trial(), skipped)
            if not spine:
                self._check_first_step(records)
            if has_failed(records):
                self._note_failure(records, number, natural=number == len(spine) + 1)
                break
            after = self.writer.new_states()
            self.writer.add(records, states, after, number, Trial())
            spine.append(SpineStep(number, skipped, records, states, after))
            if any(record.error for record in records):
                break
            states, operations = after, operations + records[0].operations
            scheduled = any(record.has_schedule or record.milestones for record in records)
            if number < NATURAL_STEPS and (scheduled or operations < SPINE_OPERATIONS):
                wanted.add(number + 1)
            for milestone in sorted({number + ahead for record in records for ahead in record.milestones}):
                if milestone > NATURAL_STEPS - 2 and milestones.isdisjoint(
                    range(milestone - 1, milestone + 2)
                ):
                    if len(milestones) == MAX_MILESTONES:
                        self.writer.give_up(f"the job's counters have more than {MAX_MILESTONES} thresholds")
                        break
                    milestones.add(milestone)
                    wanted.update(range(milestone - 1, milestone + 4))
        return spine

    def _note_failure(self, records: list[Record], number: int, natural: bool) -> None:
        if number == 1:
            raise JobError(next(record.error for record in records if has_failed([record])))
        error = first_error(records)
        # Its data ran out, or skipping steps broke an assumption of its own.
        if is_refusal(error) and (not natural or "StopIteration" in error):
            self.writer.remark(f"step {number} was not reached: {error}", hides_branches=not natural)
        else:
            self.writer.give_up(f"in step {number} {error}")

    def _check_first_step(self, records: list[Record]) -> None:
        invented = any(decision.invented for record in records for decision in record.decisions.values())
        affordable = self.may_use_real_weights and 0 < records[0].hollow_elements <= MAX_REAL_ELEMENTS
        if affordable and (invented or any(record.error for record in records)):
            raise NeedsRealWeights
