"""Joins what the ranks tell about their data and their losses into the graph's `training`.

Whole lists of indices would make a graph huge, so it holds only what they have in common.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ddplint.explore.protocol import Fields, Record
from ddplint.explore.training_facts import Indices, Pass, PassKey

MAX_POSITIONS = 256
"""Of a scheduler. They are enough to show how it moves at the end of a short epoch."""


class TrainingSummary:
    def __init__(self) -> None:
        self._runs: dict[bool, _Run] = {}
        """The last one without shortened epochs, and the last one with them."""

    def add(self, records: list[Record], number: int, is_shortened: bool) -> None:
        """For each step of a natural run, whose `number` counts from 1."""
        if number == 1:
            self._runs[is_shortened] = _Run(len(records))
        self._runs[is_shortened].add(records)

    def fields(self) -> Fields:
        loaders = [
            loader | {"is_shortened": is_shortened}
            for is_shortened, run in self._runs.items()
            for loader in _loaders(run.passes)
        ]
        if (run := self._runs.get(False)) is None:
            return {}
        schedules = list(run.schedules.values())
        return {"loaders": loaders, "backwards": run.backwards, "schedules": schedules, **run.fields}


class _Run:
    def __init__(self, ranks: int) -> None:
        self.passes: list[dict[PassKey, Pass]] = [{} for _ in range(ranks)]
        self.backwards: list[list[Fields]] = [[] for _ in range(ranks)]
        self.schedules: dict[int, Fields] = {}
        self.fields: Fields = {}
        self._steps = 0
        self._has_jumped = False

    def add(self, records: list[Record]) -> None:
        # What follows a jump is not what the script would train on.
        self._has_jumped |= any(record.skipped for record in records)
        if self._has_jumped or any(record.is_stalled for record in records):
            return
        for known, backwards, record in zip(self.passes, self.backwards, records, strict=True):
            backwards += record.training.backwards
            for key, update in record.training.passes.items():
                update.indices = known.get(key, update).indices
                known[key] = update
        self._follow_schedules(records[0])

    def _follow_schedules(self, record: Record) -> None:
        for number, fields in record.training.schedules.items():
            schedule = self.schedules.setdefault(number, {"positions": []})
            schedule.update(fields)
            if len(schedule["positions"]) < MAX_POSITIONS:
                schedule["positions"].append(fields["last_position"])
        self._steps += bool(record.progress.backwards)
        self.fields.update(record.training.run)
        if record.is_last and not record.error:
            self.fields.update(steps=self._steps, ran_to_end=True)
        elif record.progress.horizon:
            self.fields.update(steps=record.progress.horizon)


def _loaders(by_rank: list[dict[PassKey, Pass]]) -> Iterator[Fields]:
    loaders: dict[Any, dict[int, list[Pass]]] = defaultdict(lambda: defaultdict(list))
    for rank, passes in enumerate(by_rank):
        for key, each in passes.items():
            loaders[key[:2]][rank].append(each)
    return map(_loader, loaders.values())


def _loader(passes: dict[int, list[Pass]]) -> Fields:
    firsts = {rank: each[0] for rank, each in passes.items()}
    indices = {rank: first.indices for rank, first in firsts.items() if first.indices}
    by_index = _Samples({rank: each.given for rank, each in indices.items()})
    by_row = _Samples({rank: first.rows for rank, first in firsts.items() if first.rows})
    sizes = {rank: first.share["dataset_size"] for rank, first in firsts.items()}
    shares = [
        {
            **first.share,
            "rank": rank,
            "offered": _offered([indices[rank]], sizes[rank]) if rank in indices else 0,
            "indices": by_index.tally(rank, rank in indices and indices[rank].is_whole),
            "rows": by_row.tally(rank, first.has_all_rows),
            "epochs": [each.epoch for each in passes[rank]],
        }
        for rank, first in firsts.items()
    ]
    return {
        **next(iter(firsts.values())).loader,
        "offered": _offered(list(indices.values()), max(sizes[rank] for rank in indices)) if indices else 0,
        "covered": by_index.distinct,
        "shares": shares,
        "overlaps": [*by_index.overlaps("indices"), *by_row.overlaps("rows")],
    }


def _offered(of_ranks: list[Indices], size: int) -> int:
    is_offered = np.zeros(size, bool)
    for each in of_ranks:
        is_offered[slice(None) if each.offered is None else each.offered] = True
    return int(is_offered.sum())


class _Samples:
    """The ranks' lists of samples, each as a table of which sample follows which."""

    _ABSENT, _LAST = -2, -1

    def __init__(self, lists: dict[int, Any]) -> None:
        values, numbers = np.unique(np.concatenate([np.zeros(0, int), *lists.values()]), return_inverse=True)
        self.distinct = len(values)
        self._given = {rank: len(each) for rank, each in lists.items()}
        self._followers: dict[int, Any] = {}
        for rank, count in self._given.items():
            own, numbers = numbers[:count], numbers[count:]
            table = self._followers[rank] = np.full(self.distinct, self._ABSENT)
            table[own] = np.append(own[1:], self._LAST)

    def tally(self, rank: int, is_whole: bool) -> Fields:
        if rank not in self._given:
            return {}
        distinct = int((self._followers[rank] != self._ABSENT).sum())
        return {"given": self._given[rank], "distinct": distinct, "is_whole": is_whole}

    def overlaps(self, basis: str) -> Iterator[Fields]:
        for (first, mine), (second, theirs) in itertools.combinations(self._followers.items(), 2):
            shared = (mine != self._ABSENT) & (theirs != self._ABSENT)
            yield {
                "first": first,
                "second": second,
                "basis": basis,
                "shared": int(shared.sum()),
                "in_sequence": int((shared & (mine == theirs)).sum()),
            }
