"""Follows the program's natural run once, along the ticks that `schedule` picks.

When a step shows a new source of variation, a snapshot of the ranks runs it again in other ways.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ddplint.explore import onset, trials
from ddplint.explore.alternatives import DRY_SAMPLES, Alternatives, NaturalStep, Tried, first_error
from ddplint.explore.cut_evaluations import CutEvaluations
from ddplint.explore.graph_writer import GraphWriter
from ddplint.explore.protocol import (
    Error,
    Gap,
    ParameterKey,
    Progress,
    Record,
    Restart,
    Shortening,
    ShortEpoch,
)
from ddplint.explore.ranks import MAX_STEPS_AHEAD, RankRaised, Ranks
from ddplint.explore.schedule import Caution, Schedule
from ddplint.explore.trials import Trial
from ddplint.host import interim
from ddplint.job_error import JobError, NothingTrained
from ddplint.observe.sites import Frame, Stack

WARM_UP_STEPS = 3
"""DDP treats each of these differently, so alternatives that change a step's events are tried in all."""
MIN_STEPS_IN_TICK, MAX_OPERATIONS_IN_TICK = 16, 30_000
"""A shortened epoch that goes on past both is left."""
SNAPSHOT_OPERATIONS = 3_000
"""Steps that cost more than this are dearer to run again than a new snapshot is."""
MAX_REAL_ELEMENTS = 1 << 25
CHEAP_STEP, MAX_CHEAP_WORLD = 500, 8
"""With steps of fewer operators, a world of up to so many ranks is run whole."""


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


class Pass:
    def __init__(
        self,
        manner: Manner,
        ranks: Ranks,
        writer: GraphWriter,
        tried: Tried,
        cuts: CutEvaluations,
        caution: Caution,
    ) -> None:
        self.manner, self.ranks, self.writer, self.cuts = manner, ranks, writer, cuts
        self.may_use_real_weights = False
        self.by_epochs = bool(writer.short_epochs)
        self.alternatives = Alternatives(ranks, writer, tried)
        self.schedule = Schedule(manner.has_end, ranks.count, caution, self.by_epochs)
        self.last: NaturalStep | None = None
        self.gap: Gap | None = None
        """Why it stopped early. Another try may close it."""
        self.has_raised = False
        self._since_snapshot: list[NaturalStep] | None = None
        """The steps that the snapshot has yet to run; None without a snapshot."""
        self._repeats_until = 0
        self._signatures: set[onset.Signature] = set()
        self._trained: set[onset.Signature] = set()
        self._previewed = writer.step_count
        self._announce("the start")

    def _announce(self, activity: str) -> None:
        self.activity = activity + (" of the shortened epochs" if self.by_epochs else "")
        interim.announce(self.activity)
        if self.writer.step_count > 2 * self._previewed:  # All previews then cost as much as two graphs.
            self._previewed = self.writer.step_count
            interim.offer_preview(self.writer.text)

    @property
    def has_ended(self) -> bool:
        return self.last is not None and all(record.is_last for record in self.last.records)

    @property
    def has_failed(self) -> bool:
        return self.last is not None and any(each.error or each.is_stalled for each in self.last.records)

    def run(self) -> None:
        self.ranks.collect()  # Each answers when it is ready for its first step.
        skipped: int | None = 0
        steps_in_tick = 0
        while skipped is not None and (step := self._take_step(skipped)):
            if self.has_failed or any(record.is_last for record in step.records):
                break
            self._check_world(step)
            self._vary(step)
            if step.number <= WARM_UP_STEPS and _leaves_parameter_out(step.records[0]):
                self.schedule.is_worth_walking = False
            spent = self.schedule.spend(step.records[0].cost)
            steps_in_tick = 0 if step.records[0].progress.ticked else steps_in_tick + 1
            if steps_in_tick > MIN_STEPS_IN_TICK and spent > MAX_OPERATIONS_IN_TICK:
                self.gap = self._leave_epoch(step, steps_in_tick)
                break
            skipped = 0 if steps_in_tick else self.schedule.end_tick([each.progress for each in step.records])

    def _leave_epoch(self, step: NaturalStep, steps: int) -> Gap:
        message = f"an epoch was left after {steps} steps"
        if step.records[0].progress.epoch > 0 or self.writer.coverage["ended"]:
            return Gap("not_reached", message)
        # Validation and saving are where ranks most often part, and none of that has been run.
        loaders = Stack(tuple(Frame(*name[:2]) for name in step.records[0].progress.loaders))
        return Gap("budget", f"{message}, and none came to its end; check with a smaller sample", loaders)

    def _take_step(self, skipped: int) -> NaturalStep | None:
        """None if the step is of no use, which the graph's gaps then explain."""
        number = (self.last.number if self.last else 0) + 1 + (0 if self.by_epochs else skipped)
        self._announce(f"step {number}")
        self._hold_if_unproven(number)
        self._keep_snapshot_close()
        try:
            records = self.alternatives.run(Trial(), skipped, stops_at_error=True)
        except RankRaised as raised:
            self.cuts.rule_out_as_cause(raised.record)
            self._note_failure(raised.error, number, raised.record.hollow_elements)
            return None
        if self.ranks.has_lost_step:
            self.gap = Gap("budget", f"one rank waits while others take more than {MAX_STEPS_AHEAD} steps")
            return None
        self.cuts.review(records)
        if (error := first_error(records)) and not self._record_errors(records):
            self._note_failure(error, number, records[0].hollow_elements)
            return None
        if not self.last and not self.by_epochs:
            if not error and all(record.idle and not record.is_stalled for record in records):
                raise NothingTrained(records[0].idle)
            if any(decision.invented for record in records for decision in record.decisions.values()):
                self._ask_for_real_weights(records[0].hollow_elements)
            self.writer.owners = self.ranks.owners()
        epoch_before = self.last.records[0].progress.epoch if self.last else 0
        before = self.last.after if self.last else self.writer.starts
        self.last = NaturalStep(number, skipped, records, before, self.writer.new_states())
        self._find_onset(self.last, is_new_epoch=records[0].progress.epoch != epoch_before)
        self.writer.add(records, before, self.last.after, number, Trial())
        self.writer.training.add(records, number, self.by_epochs)
        return self.last

    def _hold_if_unproven(self, number: int) -> None:
        progress = self.last.records[0].progress if self.last else Progress()
        is_beyond = progress.may_go_on and number > (progress.horizon or number) and self.schedule.has_jumped
        if is_beyond or self.writer.unproven_step is not None:
            self.writer.unproven_step = number

    def _record_errors(self, records: list[Record]) -> bool:
        """Adds them to the step's events, unless ddplint's own shortcuts or stand-ins may be their cause."""
        is_natural = not self.schedule.has_jumped and not self.by_epochs
        layout, events = self.writer.layout, []
        for record in records:
            if not (error := record.error) or not record.has_failed:
                continue
            if error.event and (is_natural or error.event["origin"] == "wrapper"):
                events.append((record, error.event))
            # The first rank does all that the others do, and met no such trouble.
            elif not records[0].has_failed and error.is_sound(is_whole_world=len(records) == layout.size):
                events.append((record, error.as_event("rank")))
            else:
                return False
        for record, event in events:
            record.execution["events"].append(event)
        return True

    def _ask_for_real_weights(self, hollow_elements: int) -> None:
        """A small job whose first step may have been misled by made-up values gets real ones."""
        if self.may_use_real_weights and 0 < hollow_elements <= MAX_REAL_ELEMENTS:
            raise Restart(real_weights=True)

    def _check_world(self, step: NaturalStep) -> None:
        layout = self.writer.layout
        is_partial = not layout.is_alone and len(layout.ranks) < layout.size <= MAX_CHEAP_WORLD
        if is_partial and step.number == 2 and not self.by_epochs and step.records[0].operations < CHEAP_STEP:
            raise Restart(ranks=tuple(range(layout.size)))

    def _note_failure(self, error: Error, number: int, hollow_elements: int) -> None:
        if not self.last and not self.by_epochs:
            self._ask_for_real_weights(hollow_elements)
            raise JobError(error.text)
        is_far_off = self.schedule.is_probing and not self.manner.has_end  # A job may never get so far.
        if (error.kind != "other" or is_far_off) and self.schedule.has_jumped:
            gap = Gap("declined", f"step {number} was not reached: after skipping ahead, {error.headline}")
        elif error.kind == "exhausted":
            gap = Gap("data_ran_out", f"step {number} was not reached: {error.headline}")
        else:
            when = "with shortened epochs" if self.by_epochs else f"in step {number}"
            gap = Gap("raised", f"{when} {error.headline}")
        self.gap, self.has_raised = gap._replace(stack=error.stack), True

    def _keep_snapshot_close(self) -> None:
        is_buildup = self.manner.has_end and not self.last
        if is_buildup or (self.last and not all(each.can_fork for each in self.last.records)):
            self._since_snapshot = None
        elif (
            self._since_snapshot is None
            or sum(step.records[0].cost for step in self._since_snapshot) > SNAPSHOT_OPERATIONS
        ):
            self.ranks.take_snapshot()
            self._since_snapshot = []

    @contextlib.contextmanager
    def _back_before_step(self) -> Iterator[None]:
        with self.ranks.visiting_snapshot():
            for earlier in self._since_snapshot or ():
                self.alternatives.run(Trial(), earlier.skipped)
            self._since_snapshot = []
            yield

    def _find_onset(self, step: NaturalStep, is_new_epoch: bool) -> None:
        signature = onset.signature_of(step.records)
        decisions = (each for record in step.records for each in record.decisions.values())
        # Random branches would make every step a new one.
        is_new = signature not in self._signatures and all(each.source != "chance" for each in decisions)
        self._signatures.add(signature)
        can_go_back = self._since_snapshot is not None and not self.by_epochs
        # The end of an epoch or of the script is new too. If the same parameters train, that is all it is.
        trained = onset.parameters_of(signature)
        if is_new_epoch or any(record.is_last for record in step.records):
            is_new &= trained not in self._trained and any(trained)
        self._trained.add(trained)
        if is_new and can_go_back and self.schedule.is_probing and step.skipped:
            with self._back_before_step():
                onset.find(self.alternatives, step)

    def _vary(self, step: NaturalStep) -> None:
        alternatives, budget = self.alternatives, self.manner.optional_trials(step.records[0].operations)
        # However large the model, a test that may keep one rank from its update is tried the other way.
        budget = max(budget, sum(each.guards_update for each in step.records[0].decisions.values()))
        is_new = self._is_worth_varying(step.records, budget) and alternatives.is_new_kind(step.records)
        if self._since_snapshot is None:
            return
        is_new &= not self.by_epochs  # The first pass has varied its steps, apart from an epoch's end.
        single = alternatives.untried(
            step, with_chance=self.by_epochs, with_forced=self.by_epochs and budget > 0
        )
        repeated = list(alternatives.routines.values()) if step.number <= self._repeats_until else []
        if is_new or single or repeated:
            self._announce(f"the other branches of step {step.number}")
            with self._back_before_step():
                # With deep accumulation, only the last micro-batch is worth running in several ways.
                depth = min(record.progress.backwards for record in step.records)
                if self.manner.has_end and depth > 2 and not trials.sources(step.records, "clock"):
                    self.ranks.advance(step.skipped, depth - 1)
                if is_new:
                    alternatives.try_all(step, budget)
                for trial in [*single, *([] if is_new else repeated)]:
                    alternatives.attempt(step, trial)
            if is_new and len(alternatives.routines) > 1:
                self._repeats_until = WARM_UP_STEPS
        self._since_snapshot.append(step)

    def _is_worth_varying(self, records: list[Record], budget: int) -> bool:
        has_draws = bool(trials.sources(records))
        if has_draws and not all(record.can_fork for record in records):
            message = "its random branches cannot be steered, since it uses ZeroMQ, which no fork survives"
            self.writer.note(Gap("unmodelled", message))
        if not budget and any(each.forcible for record in records for each in record.decisions.values()):
            message = "its steps are too costly to try each test on the data the other way too"
            self.writer.note(Gap("not_forced", message))
        return bool(budget) or has_draws

    def shortening(self) -> Shortening:
        """For a pass by epochs; empty if that would show nothing new."""
        found, records = {}, self.last.records if self.last else []
        if not self.schedule.has_jumped and (self.has_failed or any(record.is_last for record in records)):
            return {}
        for name in {name: None for record in records for name in record.progress.loaders}:
            every = [each.progress.loaders[name] for each in records if name in each.progress.loaders]
            lengths = [facts.length for facts in every if facts.length is not None]
            odd = sorted({position for facts in every for position in facts.odd_batches})
            if self.has_ended and all(facts.is_uncounted and facts.is_pulled for facts in every):
                continue  # An endless sampler has no epochs, and the script's own counter has ended it.
            if depth := every[0].batches_per_step:
                found[name] = ShortEpoch(min(lengths, default=None), depth, tuple(odd))
            if depth and (seen := [facts.batches_seen for facts in every if facts.batches_seen]):
                message = (
                    f"only the first {min(seen)} batches were looked through for other keys and empty targets"
                )
                self.writer.note(Gap("not_reached", message, Stack((Frame(*name[:2]),))))
            if depth and any(facts.is_uncounted for facts in every) and not self.has_ended:
                message = (
                    "this stream is too long to count, so the ranks' numbers of batches were not compared; "
                    "check with a smaller sample"
                )
                self.writer.note(Gap("budget", message, Stack((Frame(*name[:2]),))))
        return found


def _leaves_parameter_out(record: Record) -> bool:
    """Under default DDP. The script will hardly get further, so jumps will do for the other settings."""
    strict = [each for each in record.wrappers.values() if each.get("setting") == "default"]
    wanted = {key for each in strict if "strategy" not in each for key in each["parameters"]}
    is_whole_step = len(record.wrappers) == 1 and record.progress.backwards
    reached = {node for node in record.execution["nodes"] if isinstance(node, ParameterKey)}
    return bool(is_whole_step and wanted - reached)
