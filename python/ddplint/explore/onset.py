"""Bisects a jump after which the ranks do something new, to find the step at which they begin to."""

from __future__ import annotations

from typing import Any

from ddplint.explore.alternatives import Alternatives, NaturalStep, first_error
from ddplint.explore.protocol import ParameterKey, Record
from ddplint.explore.trials import Trial

Signature = tuple[Any, ...]
MAX_OPERATIONS = 100_000


def signature_of(records: list[Record]) -> Signature:
    """The parameters that each rank used, and the events that it had."""
    return tuple(
        (
            frozenset(node for node in record.execution["nodes"] if isinstance(node, ParameterKey)),
            frozenset(
                (event["type"], event.get("stack"), event.get("sync")) for event in record.execution["events"]
            ),
        )
        for record in records
    )


def parameters_of(signature: Signature) -> Signature:
    return tuple(parameters for parameters, _ in signature)


def find(alternatives: Alternatives, step: NaturalStep) -> None:
    """The ranks must be as they were before `step`. Adds the first step that differs to the graph."""
    ranks, writer = alternatives.ranks, alternatives.writer

    def run(skipped: int) -> list[Record]:
        ranks.branch()
        records = alternatives.run(Trial(), skipped)
        ranks.rewind()
        return records

    if first_error(records := run(0)) or (before := signature_of(records)) == signature_of(step.records):
        return
    low, high, found = 0, step.skipped, None
    for _ in range(MAX_OPERATIONS // max(step.records[0].operations, 1)):
        middle = (low + high) // 2
        if middle == low or first_error(records := run(middle)):
            break
        if signature_of(records) == before:
            low = middle
        else:
            high, found = middle, records
    if found:
        writer.add(found, step.before, writer.new_states(), step.number - step.skipped + high, Trial())
