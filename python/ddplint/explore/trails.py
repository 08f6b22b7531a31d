"""The values that each rank's state takes in a step, and those of them that go into the graph.

analyzer/graph/replicas.h explains the kinds and the moments.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from ddplint.observe.sites import Stack

Kind = Literal[
    "weight", "buffer", "loss_scale", "scale_timer", "settings", "moments", "gradients", "metric"
]  # fmt: skip
Moment = Literal["start", "written", "replaced", "received", "updated", "discarded", "end"]
Value = tuple[str, Moment, int, int]
"""A piece's key, the moment, the digest and the number of elements."""
MAX_STEPS_APART = 3
"""A piece that has had no common value in so many steps is not listed again until it has one."""


@dataclass
class Trail:
    """One rank's, for one step."""

    is_closing: bool = False
    """The script has ended. Its last values compare only with those of ranks that have ended too."""
    values: list[Value] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    """One for each value."""
    pieces: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By key, the graph's entries for those that the rank has not described before."""


def _without_ends(trail: Trail) -> Trail:
    kept = [pair for pair in zip(trail.values, trail.stacks, strict=True) if pair[0][1] != "end"]
    return Trail(values=[value for value, _ in kept], stacks=[stack for _, stack in kept])


class Trails:
    """Leaves out what is the same on all ranks, which in a healthy job is everything."""

    def __init__(self) -> None:
        self._pieces: dict[str, dict[str, Any]] = {}
        self._ids: dict[str, int] = {}
        self._steps_apart: dict[str, set[int]] = defaultdict(set)
        self._listed: list[dict[str, Any]] = []

    def describe(self, trails: list[Trail]) -> None:
        for trail in reversed(trails):
            self._pieces.update(trail.pieces)

    def add(self, trails: list[Trail], steps: list[int], number: int) -> None:
        """`steps` are the ids of the ranks' steps in the graph."""
        if not all(trail.is_closing for trail in trails):
            trails = [_without_ends(trail) if trail.is_closing else trail for trail in trails]
        if all(trail.values == trails[0].values for trail in trails):
            return
        courses: dict[str, dict[int, list[Value]]] = defaultdict(lambda: defaultdict(list))
        for rank, trail in enumerate(trails):
            for value in trail.values:
                courses[value[0]][rank].append(value)
        keys = {key for key, course in courses.items() if self._is_news(key, list(course.values()), number)}
        if keys:
            self._listed.append({"steps": steps, "values": [self._entries(each, keys) for each in trails]})

    def _is_news(self, key: str, by_rank: list[list[Value]], number: int) -> bool:
        if key not in self._pieces:
            return False
        if self._pieces[key]["kind"] == "gradients":  # A rank that leaves them alone has no values.
            return len(by_rank) == 1 or by_rank.count(by_rank[0]) < len(by_rank)
        if by_rank.count(by_rank[0]) == len(by_rank):
            return False
        apart = self._steps_apart[key]
        if set.intersection(*({value[2] for value in values} for values in by_rank)):
            apart.clear()
        elif self._pieces[key]["kind"] in ("weight", "buffer"):
            apart.add(number)
        return len(apart) <= MAX_STEPS_APART

    def _entries(self, trail: Trail, keys: set[str]) -> list[dict[str, Any]]:
        return [
            {
                "piece": self._ids.setdefault(key, len(self._ids)),
                "moment": moment,
                "digest": f"{digest:x}",
                "size": size,
                "stack": stack,
            }
            for (key, moment, digest, size), stack in zip(trail.values, trail.stacks, strict=True)
            if key in keys
        ]

    def fields(self) -> dict[str, Any]:
        return {"pieces": [self._pieces[key] for key in self._ids], "trails": self._listed}
