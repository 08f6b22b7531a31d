"""Starts the ranks anew where cutting an evaluation short may have hidden a failure, or caused one."""

from __future__ import annotations

import ast
from collections import Counter

from ddplint.explore.graph_writer import GraphWriter
from ddplint.explore.protocol import Gap, LoaderName, Record, Restart, Rounds
from ddplint.observe.branches import parse
from ddplint.observe.sites import Frame, Stack, is_library

MAX_LONGER_EVALUATIONS = 4
"""Each costs a new start."""
MAX_WHOLE_AFTER_ERROR, MAX_WHOLE_IN_DOUBT = 500_000, 100_000
"""The operators that a step may cost with its evaluations whole."""
ROUNDS_IN_DOUBT = 8
"""Enough to see whether a count rises steadily."""


class CutEvaluations:
    def __init__(self, writer: GraphWriter) -> None:
        self._writer = writer
        self._before_error: dict[tuple[LoaderName, Frame], int] = {}
        """By the check that failed, with the step that the launch must prove to reach for that to count."""
        self._most_survived: Counter[LoaderName] = Counter()
        """The most rounds that each has run in a step with no error."""

    def review(self, records: list[Record]) -> None:
        for record in records:
            self.rule_out_as_cause(record)
        self._keep_apart(records)
        for record in records:
            self._settle_doubts(record)
        if not any(record.has_failed for record in records):
            for record in records:
                self._most_survived |= Counter(
                    {name: each.kept for name, each in record.progress.evaluations.items()}
                )

    def rule_out_as_cause(self, record: Record) -> None:
        """A script that pairs its predictions with all the labels, say, raises if some are left out."""
        error = record.error if record.has_failed else None
        if error and not (error.event or error.is_about_files or error.kind == "exhausted"):
            _run_whole_within(MAX_WHOLE_AFTER_ERROR, record)
            for name in _cuts_of(record):
                self._before_error.setdefault(
                    (name, _check_behind(error.stack)), self._writer.unproven_step or 0
                )

    def conclude(self, last_step: float) -> None:
        """After the last pass, since an error may have been a jump's, and not the cut's."""
        message = (
            "the script raised whenever this evaluation was cut short, and it is too costly to run whole"
        )
        executed = self._writer.executed_lines() if self._before_error else {}
        for (name, site), step in self._before_error.items():
            was_got_past = self._most_survived[name] and site.line in executed.get(site.file, ())
            if step <= last_step and not was_got_past:
                self._give_up(message, name)

    def _keep_apart(self, records: list[Record]) -> None:
        """Cut to one length, loops that really differ would hide a hang."""
        events = records[0].execution["events"]
        if not any(event.get("purpose") in ("job", "buffers") for event in events):
            return
        for name in records[0].progress.evaluations:
            rounds = {found for each in records if (found := each.progress.evaluations.get(name))}
            if len(rounds) > 1 and len({each.kept for each in rounds}) == 1:
                longest, longer = max(rounds).real, self._writer.layout.longer_evaluations
                if longest not in longer and len(longer) < MAX_LONGER_EVALUATIONS:
                    raise Restart(longer_evaluations=(longest,))
                self._give_up("this loop's length differs by rank, and was cut to one", name)

    def _settle_doubts(self, record: Record) -> None:
        for name in record.progress.doubted_cuts:
            if (rounds := record.progress.evaluations.get(name)) and rounds.kept < self._most_survived[name]:
                continue  # Before the epochs were shortened, it kept more rounds, which told more.
            _run_whole_within(MAX_WHOLE_IN_DOUBT, record)
            is_short = not rounds or rounds.kept < ROUNDS_IN_DOUBT
            if is_short and not self._writer.layout.shortest_cut_evaluation:
                raise Restart(shortest_cut_evaluation=ROUNDS_IN_DOUBT)
            self._give_up("a test of a count may single out batches that are too costly to run", name)

    def _give_up(self, message: str, name: LoaderName) -> None:
        self._writer.note(
            Gap("budget", f"{message}; check with a smaller sample", Stack((Frame(*name[:2]),)))
        )


def _check_behind(error: Stack) -> Frame:
    """The line that also runs when all is well: for a `raise`, that of its `if` or `try`."""
    site = next((each for each in error.frames if not is_library(each.file)), error.site)
    for node in ast.walk(parse(site.file)):
        if isinstance(node, (ast.If, ast.Try)):
            blocks = node.body, node.orelse, *(each.body for each in getattr(node, "handlers", ()))
            if any(type(it) is ast.Raise and it.lineno == site.line for block in blocks for it in block):
                return Frame(site.file, getattr(node, "test", node).lineno)
    return site


def _cuts_of(record: Record) -> dict[LoaderName, Rounds]:
    return {name: each for name, each in record.progress.evaluations.items() if each.kept < each.real}


def _run_whole_within(operations: int, record: Record) -> None:
    cuts = _cuts_of(record).values()
    if cuts and record.operations * max(each.real / each.kept for each in cuts) <= operations:
        # The other ranks' loops may be longer, and must not be the only ones that are cut.
        raise Restart(longest_whole_evaluation=2 * max(cuts).real)
