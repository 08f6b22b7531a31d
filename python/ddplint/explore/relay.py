"""Hands each rank the values of the others, as the ledger pairs up their collectives and messages."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from ddplint.explore.protocol import Issue
from ddplint.host.ledger import Ledger

MAX_UNCLAIMED = 4096
"""Results that are kept for asynchronous calls, for which a rank may never wait."""
Call = tuple[int, int]
"""A rank, and its number for one of its issues."""


class Relay:
    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._open: dict[int, tuple[int, Issue]] = {}
        """Each rank's issues that have not met yet, by their id in the ledger."""
        self._results: dict[Call, dict[int, Any]] = {}
        self._ids = itertools.count()
        self._ledger = Ledger(ranks)

    def copy(self) -> Relay:
        twin = Relay(self._ranks)
        twin._results = dict(self._results)
        for rank, issue in self._open.values():
            twin.add(rank, issue)
        return twin

    def add(self, rank: int, issue: Issue) -> None:
        number = next(self._ids)
        self._open[number] = rank, issue
        if issue.sends is None:
            met = self._ledger.issue(rank, issue.group, issue.members, issue.signature, number)
        else:
            met = self._ledger.message(rank, issue.group, issue.sends, issue.peer, issue.signature, number)
        parts = [self._open.pop(each) for each in met]
        values = {member: part.values for member, part in parts}
        self._results.update({(member, part.number): values for member, part in parts})
        while len(self._results) > MAX_UNCLAIMED:
            del self._results[next(iter(self._results))]

    def open_issue(self, call: Call) -> Issue | None:
        return next((issue for rank, issue in self._open.values() if (rank, issue.number) == call), None)

    def claim(self, call: Call) -> dict[int, Any] | None:
        """The values of all that took part, by rank."""
        return self._results.pop(call, None)

    def is_awaited(self, rank: int) -> bool:
        return self._ledger.is_awaited(rank)

    def drop(self, calls: Iterable[Call]) -> None:
        """Nobody will join these, so they must not hold up what follows."""
        dropped, entries = set(calls), self._open.values()
        self._open, self._ledger = {}, Ledger(self._ranks)
        for rank, issue in entries:
            if (rank, issue.number) not in dropped:
                self.add(rank, issue)
