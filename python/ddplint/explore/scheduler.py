"""Decides which passes the ranks run. It looks for variety and judges nothing.

The first pass goes by steps. A script that it did not follow to its end gets another, with epochs of
a few batches. A pass that raises after a jump is run again, around that jump.
"""

from __future__ import annotations

import contextlib
import math
import os
from typing import NamedTuple

from ddplint.explore.alternatives import Tried
from ddplint.explore.cut_evaluations import CutEvaluations
from ddplint.explore.graph_writer import GraphWriter
from ddplint.explore.link import Link
from ddplint.explore.one_pass import Manner, Pass
from ddplint.explore.protocol import Gap, Layout, Restart, Shortening
from ddplint.explore.ranks import CutShort, Ranks
from ddplint.explore.schedule import Caution
from ddplint.host.sandbox import Snapshot

MAX_PASSES = 6


class Assignment(NamedTuple):
    """What a rank process is told as it is forked."""

    layout: Layout
    position: int
    link: Link
    shortening: Shortening
    real_weights: bool


class Explored(NamedTuple):
    graph: str
    has_ended: bool = False
    """The last pass ran to the script's end, and has left its files."""


def explore(
    manner: Manner, layout: Layout, torch_version: str, deadline: float, may_use_real_weights: bool = False
) -> Assignment | Explored:
    """Returns the graph in the calling process, and an assignment in each rank that it forks."""
    # Ranks wake each other thousands of times, and lose their caches if each waking takes the core away.
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    files, real_weights = Snapshot(), False
    passes = _Passes(GraphWriter(layout, manner.front_end, torch_version))
    before_restart: GraphWriter | None = None
    while True:
        ranks = Ranks(len(layout.ranks), manner.noun, deadline)
        if role := ranks.start():
            return Assignment(layout, *role, passes.shortening, real_weights)
        current = Pass(manner, ranks, passes.writer, passes.tried, passes.cuts, passes.caution)
        current.may_use_real_weights = may_use_real_weights and not real_weights
        try:
            current.run()
            if not passes.plan_next(current):
                ranks.kill()
                return Explored(
                    passes.writer.text(), not current.has_failed and passes.writer.coverage["ended"]
                )
        except CutShort as cut:
            ranks.kill()
            passes.writer.release(0)
            if not (reached := passes.writer if passes.writer.step_count else before_restart):
                raise
            reached.note(cut.gap(current.activity))
            return Explored(reached.text())
        except Restart as restart:
            before_restart = passes.writer if passes.writer.step_count else before_restart
            layout, real_weights = _widened(layout, restart), real_weights or restart.real_weights
            passes = _Passes(GraphWriter(layout, manner.front_end, torch_version))
        except BaseException:
            ranks.close()
            raise
        ranks.close()
        files.restore()


def _widened(layout: Layout, restart: Restart) -> Layout:
    size = restart.size or layout.size
    ranks = tuple(sorted(rank for rank in {*layout.ranks, *restart.ranks} if rank < size))
    by_hand = layout.by_hand if restart.by_hand is None else restart.by_hand
    replays = layout.replays and restart.replays
    longer = layout.longer_evaluations + restart.longer_evaluations
    longest_whole = max(layout.longest_whole_evaluation, restart.longest_whole_evaluation)
    shortest_cut = max(layout.shortest_cut_evaluation, restart.shortest_cut_evaluation)
    return Layout(size, layout.ranks_per_node, ranks, by_hand, replays, longer, longest_whole, shortest_cut)


def _hiding_the_end(gap: Gap | None) -> Gap | None:
    """Even if a jump caused the error, no pass has seen what the script does after it."""
    if gap is None or gap.kind != "declined":
        return gap
    return gap._replace(kind="raised", message=f"{gap.message}; check with a shorter run")


class _Passes:
    def __init__(self, writer: GraphWriter) -> None:
        self.writer, self.tried, self.cuts = writer, Tried(), CutEvaluations(writer)
        self.shortening: Shortening = {}
        self.caution = Caution()
        self._count = self._last_trained = 0

    def plan_next(self, done: Pass) -> bool:
        """False if no further pass is wanted."""
        self._count += 1
        writer, may_go_on = self.writer, self._count < MAX_PASSES
        caution = done.schedule.after_error() if done.has_raised and done.schedule.has_jumped else None
        if caution and may_go_on:
            if done.gap and caution.effort == self.caution.effort:  # Otherwise the tick will be walked to.
                writer.note(done.gap)
            self.caution, writer.unproven_step = caution, None
            return True

        self._note_coverage(done)
        found = done.shortening()
        is_more = may_go_on and not found.keys() <= self.shortening.keys()
        is_more &= not (done.by_epochs and (done.has_ended or done.has_failed))
        if not is_more and done.manner.has_end and not writer.coverage["ended"]:
            done.gap = _hiding_the_end(done.gap)
        for gap in (None if is_more and done.by_epochs else done.gap, done.schedule.gap):
            if gap:
                writer.note(gap)
        writer.unproven_step = None
        if not is_more:
            writer.release(self._last_step(done))
            self.cuts.conclude(self._last_step(done))
        if is_more:
            self.shortening, self.caution = found | self.shortening, Caution()
            writer.short_epochs = [
                dict(zip(("file", "line", "dataset"), name, strict=True), **vars(short))
                for name, short in self.shortening.items()
            ]
        elif done.by_epochs:
            writer.note(Gap("stand_in", "epochs were cut to a few batches"))
        return is_more

    def _last_step(self, done: Pass) -> float:
        """Of the real launch, as far as the number of shortened epochs tells."""
        if not (done.by_epochs and self._steps_in_epoch and (done.has_ended or done.has_failed)):
            return math.inf
        # A made-up metric may have stopped it early.
        epochs = max(self.writer.coverage["epochs"], done.schedule.last_limit, 1)
        return epochs * self._steps_in_epoch + 1

    @property
    def _steps_in_epoch(self) -> int:
        lengths = ((short.real_length or 0) / short.batches_per_step for short in self.shortening.values())
        return sum(map(math.ceil, lengths))

    def _note_coverage(self, done: Pass) -> None:
        coverage = self.writer.coverage
        coverage["ended"] |= done.has_ended and not done.has_failed
        if done.last and (done.by_epochs or not done.schedule.has_jumped):
            begun = done.last.records[0].progress.epoch + 1
            coverage["epochs"] = max(coverage["epochs"], begun - (not done.has_ended))
        if not done.by_epochs and done.has_ended and done.last and self.writer.unproven_step:
            # Cheap steps are run on both sides of a threshold, so the last that trained is at the end.
            is_past_end = done.schedule.is_probing or done.schedule.is_cheap
            overshoot = done.last.skipped if is_past_end else 0
            self._last_trained = done.last.number - overshoot - 1
        elif done.by_epochs and self._last_trained and len(self.shortening) == 1 and self._steps_in_epoch:
            # Its steps are limited, so there are more shortened epochs than real ones.
            coverage["epochs"] = min(
                coverage["epochs"], max(round(self._last_trained / self._steps_in_epoch), 1)
            )
