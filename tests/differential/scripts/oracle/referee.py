"""Names the outcome of a launch from what its ranks wrote down."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from differential.real_ddp import OUTCOME_OF_MESSAGE

# An epoch that covers less of its data set than this has lost samples.
COVERED_SHARE = 0.75
WEIGHT_TOLERANCE = 1e-5


class Call(NamedTuple):
    group: str
    members: list[int]
    signature: str
    lines: list[int]  # The script's lines on the stack.


class Pass(NamedTuple):
    """One whole pass of a training sampler."""

    indices: list[int]
    rows: int
    shuffled: bool


@dataclass
class Ending:
    error: str | None = None
    lines: list[int] = field(default_factory=list)  # Of the error.
    replicas: list[int] = field(default_factory=list)  # The ranks that train the same model.
    state: dict[str, bytes] = field(default_factory=dict)
    weights: list[float] = field(default_factory=list)
    batches: list[set[bytes]] = field(default_factory=list)  # The rows of the first few.
    passes: list[Pass] = field(default_factory=list)


class Record(NamedTuple):
    calls: list[Call]
    ending: Ending | None  # None if the rank still waited, or Gloo aborted it.


@dataclass
class Outcome:
    kind: str
    detail: str = ""
    lines: list[int] = field(default_factory=list)  # Where the ranks stopped, with the lines that led there.


def first_disagreements(records):
    """For each group that has one, the first calls that its members did not all make alike, by rank."""
    groups = defaultdict(lambda: defaultdict(list))
    for rank, record in enumerate(records):
        for call in record.calls:
            groups[call.group][rank].append(call)
    for sequences in groups.values():
        members = next(iter(sequences.values()))[0].members
        for calls in itertools.zip_longest(*(sequences[rank] for rank in members)):
            if len({call and call.signature for call in calls}) > 1:
                yield {rank: call for rank, call in zip(members, calls, strict=True) if call}
                break


def stall(kind, disagreements):
    calls = [each for disagreement in disagreements for each in disagreement.items()]
    detail = "; ".join(f"rank {rank} in {call.signature}" for rank, call in calls)
    return Outcome(kind, detail, sorted({line for _, call in calls for line in call.lines}))


def failure(records):
    """A mismatch comes first, since Gloo may abort over it, or go on with wrong values and fail later."""
    disagreements = list(first_disagreements(records))
    if mismatches := [each for each in disagreements if len({call.signature for call in each.values()}) > 1]:
        return stall("collective_mismatch", mismatches)
    waiting = {rank for disagreement in disagreements for rank in disagreement}
    for rank, (_, ending) in enumerate(records):
        if ending and ending.error:
            kind = next((kind for text, kind in OUTCOME_OF_MESSAGE.items() if text in ending.error), None)
            # A rank that waits also raises, once its peer has closed the connection.
            if kind or rank not in waiting:
                headline = ending.error.splitlines()[0][:120]
                return Outcome(kind or "error", f"rank {rank}: {headline}", ending.lines)
    if disagreements:
        return stall("hang", disagreements)
    if stuck := [rank for rank, record in enumerate(records) if not record.ending]:
        return Outcome("hang", f"ranks {stuck} stopped outside a collective")
    return None


def silent_fault(records):
    endings = [record.ending for record in records]
    pairs = [(mine, endings[peer]) for n, mine in enumerate(endings) for peer in mine.replicas if peer > n]
    for mine, theirs in pairs:
        if parted := [name for name, value in mine.state.items() if theirs.state.get(name) != value]:
            return Outcome("parted_replicas", ", ".join(parted[:3]))
    if any(mine.batches and mine.batches == theirs.batches for mine, theirs in pairs):
        return Outcome("same_samples")
    if not all(ending.passes for ending in endings):
        return None
    first, *later = endings[0].passes
    if first.shuffled and later and all(each.indices == first.indices for each in later):
        return Outcome("same_order", f"in {1 + len(later)} epochs")
    covered = {index for ending in endings for index in ending.passes[0].indices}
    if len(covered) < COVERED_SHARE * first.rows:
        return Outcome("lost_samples", f"an epoch has {len(covered)} of {first.rows} rows")
    return None


def wrong_update(records, reference):
    """Sorted, the weights compare however they were sharded. Zeros are left out, as shards are padded."""
    if failed := failure(reference):
        return Outcome("error", f"the reference fails: {failed.kind}: {failed.detail}")
    got, right = (
        sorted(value for record in each for value in record.ending.weights if value)
        for each in (records, reference)
    )
    distance = max(abs(a - b) for a, b in zip(got, right, strict=True))
    return Outcome("wrong_update", f"off by {distance:.2g}") if distance > WEIGHT_TOLERANCE else None
