"""Starts the ranks anew where cutting an evaluation short may have hidden a failure, or caused one."""

from __future__ import annotations

from ddplint.explore.graph_writer import GraphWriter
from ddplint.explore.protocol import Gap, Record, Restart
from ddplint.observe.sites import Frame, Stack

MAX_LONGER_EVALUATIONS = 4
"""Each costs a new start."""
MAX_WHOLE_OPERATIONS = 500_000


def keep_apart(records: list[Record], writer: GraphWriter) -> None:
    """Cut to one length, loops that really differ would hide a hang."""
    events = records[0].execution["events"]
    if not any(event.get("purpose") in ("job", "buffers") for event in events):
        return
    for name in records[0].progress.evaluations:
        rounds = {found for each in records if (found := each.progress.evaluations.get(name))}
        if len(rounds) > 1 and len({each.kept for each in rounds}) == 1:
            longest, longer = max(rounds).real, writer.layout.longer_evaluations
            if longest not in longer and len(longer) < MAX_LONGER_EVALUATIONS:
                raise Restart(longer_evaluations=(longest,))
            message = "this loop's length differs by rank, and was cut to one; check with a smaller sample"
            writer.note(Gap("budget", message, Stack((Frame(*name[:2]),))))


def rule_out_as_cause(records: list[Record]) -> None:
    """A script that pairs its predictions with all the labels, say, raises if some are left out."""
    for record in records:
        error = record.error if record.has_failed else None
        if not error or error.event or error.is_about_files or error.kind == "exhausted":
            continue
        cut = [each for each in record.progress.evaluations.values() if each.kept < each.real]
        if cut and record.operations * max(each.real / each.kept for each in cut) <= MAX_WHOLE_OPERATIONS:
            # The other ranks' loops may be longer, and must not be the only ones that are cut.
            raise Restart(longest_whole_evaluation=2 * max(cut).real)
