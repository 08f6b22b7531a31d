"""Finds ranks that the script singles out and that are not run, from what it compares its rank with."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ddplint.observe.sites import Frame, describe

if TYPE_CHECKING:
    from ddplint.world.simulated import SimulatedWorld


class RankValue(int):
    """A number that is worked out from the rank, which knows what it would be on each rank."""

    __hash__ = int.__hash__
    on_every_rank: Any
    on_test: Callable[[Any], None]

    def test_membership(self, container: Any) -> None:
        if isinstance(container, (set, frozenset, dict, list, tuple, range)):
            self.on_test(np.array([each in container for each in self.on_every_rank.tolist()]))


def _make(value: int, on_every_rank: Any, on_test: Callable[[Any], None]) -> RankValue:
    made = RankValue(value)
    made.on_every_rank, made.on_test = on_every_rank, on_test
    return made


def _operation(name: str, is_reflected: bool) -> Callable[[RankValue, Any], Any]:
    def apply(first: Any, second: Any) -> Any:
        return getattr(operator, name)(*((second, first) if is_reflected else (first, second)))

    def method(self: RankValue, other: Any) -> Any:
        result = apply(int(self), int(other) if isinstance(other, RankValue) else other)
        if not isinstance(other, int):
            return result
        with np.errstate(all="ignore"):
            every = apply(self.on_every_rank, getattr(other, "on_every_rank", int(other)))
        if not isinstance(result, bool):
            return _make(result, every, self.on_test) if type(result) is int else result
        self.on_test(every)
        return result

    return method


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(RankValue, f"__{_name}__", _operation(_name, False))
for _name in ("add", "sub", "mul", "floordiv", "mod"):
    setattr(RankValue, f"__{_name}__", _operation(_name, False))
    setattr(RankValue, f"__r{_name}__", _operation(_name, True))


class Suspects:
    def __init__(self, world: SimulatedWorld) -> None:
        self.world = world
        self._seen: set[Frame] = set()

    def follow(self, value: Any, name: str) -> Any:
        """Only at the first visit, since `step % size == rank` singles out each rank in turn."""
        world = self.world
        if type(value) is not int or world.rank is None or len(world.layout.ranks) == world.layout.size:
            return value
        if (site := describe(sys._getframe(1))) in self._seen:
            return value
        self._seen.add(site)
        ranks = np.arange(world.layout.size)
        node, local = np.divmod(ranks, world.layout.ranks_per_node)
        meanings = [local] if "local" in name else [node] if "node" in name else [ranks, local]
        fitting = (each for each in meanings if each[world.rank] == value)
        return next((_make(value, each, self._cover) for each in fitting), value)

    def _cover(self, outcomes: Any) -> None:
        unseen = np.flatnonzero(~np.isin(outcomes, outcomes[list(self.world.layout.ranks)]))
        self.world.run_too(set(unseen[:1].tolist()), "this test")
