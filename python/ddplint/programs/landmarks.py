"""Finds the steps that `n % 500` or `n in {40, 80}` single out, where watching `n` does not."""

from __future__ import annotations

import sys
from collections import defaultdict
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ddplint.observe.sites import Frame, describe
from ddplint.programs.left_out import LeftOutRounds
from ddplint.programs.watched import WatchedInt
from ddplint.world.suspects import RankValue

MAX_MEMBERS = 64
_CONTAINERS = (set, frozenset, dict, list, tuple, range)


@dataclass
class _Sighting:
    tick: int
    value: int
    rate: float | None = None


class Landmarks:
    def __init__(self, left_out: LeftOutRounds) -> None:
        self._left_out, self.tick = left_out, 0
        self.only_rate: float | None = None
        self.wraps: dict[str, tuple[int, int]] = {}
        """For each name that goes round, as the position in a queue does, its last value and its modulus."""
        self._last: dict[Frame, _Sighting] = {}
        self._periods: set[tuple[Frame, int]] = set()
        self._ahead: dict[Frame, set[int]] = defaultdict(set)

    def take(self) -> dict[Frame, set[int]]:
        """For each test, in how many ticks it will go the other way."""
        ahead, self._ahead = self._ahead, defaultdict(set)
        return ahead

    def contains(self, item: Any, container: Any) -> Any:
        if isinstance(item, RankValue):
            item.test_membership(container)
            return int(item) in container
        if isinstance(item, Integral) and isinstance(container, _CONTAINERS):
            members = container[:2] if isinstance(container, range) else container
            if len(members) <= MAX_MEMBERS:
                numbers = [int(each) for each in members if isinstance(each, Integral)]
                self._note(int(item), numbers)
                if isinstance(item, WatchedInt) and item.watch.counts:
                    for number in numbers:
                        item.watch.report(number)
                # A set or a dictionary goes by the hash, and would not ask it.
                if isinstance(item, WatchedInt) and item.watch.stands_for and item in numbers:
                    return True
            if isinstance(container, range):
                return int(item) in container  # A watched one would be compared with each member.
        return item in container

    def remainder(self, number: Any, modulus: Any) -> Any:
        is_unwatched = isinstance(number, Integral) and not isinstance(number, (WatchedInt, RankValue))
        if is_unwatched and isinstance(modulus, Integral) and int(modulus) > 1:
            site, period = describe(sys._getframe(1)), int(modulus)
            if (site, period) not in self._periods:  # One multiple stands for all.
                self._note(int(number), [(int(number) // period + 1) * period])
                self._periods.update([(site, period)] if self._ahead.get(site) else ())
            if self._left_out.passes_multiple(int(number), period):
                return 0
        return number % modulus

    def wrapped(self, number: Any, modulus: Any, name: str) -> Any:
        result = number % modulus
        if isinstance(result, Integral) and isinstance(modulus, Integral):
            self.wraps[name] = int(result), int(modulus)
        return result

    def _note(self, value: int, targets: list[int]) -> None:
        site = describe(sys._getframe(2))
        last = self._last.get(site)
        if last and last.tick == self.tick:
            return
        rate = (value - last.value) / (self.tick - last.tick) if last else None
        self._last[site] = _Sighting(self.tick, value, rate)
        if last and rate and rate == last.rate and self.only_rate in (None, rate):
            ahead = (int((target - value) // rate) - 1 for target in targets)
            self._ahead[site].update(ticks for ticks in ahead if ticks > 0)
