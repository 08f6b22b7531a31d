"""Lets the script's own counts in the last round of a cut evaluation stand for the rounds left out."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Any

from ddplint.programs.epochs import Epoch
from ddplint.programs.watched import Watch, watched

EQUAL_RISES_OF_COUNT = 2
"""Any number may rise once, as a batch's padded length does."""


@dataclass
class _Count:
    """What one expression first gave in an evaluation's latest round, and how it has risen up to there."""

    serial: int
    round: int
    value: int
    rate: int = 0
    rises: int = 0
    is_steady: bool = True
    has_risen: bool = False
    has_fallen: bool = False

    def at(self, number: int) -> int:
        return self.value + self.rate * (number - self.round)

    def rise_to(self, number: int, value: int) -> None:
        if not self.rises:
            self.rate = (value - self.value) // (number - self.round)
        self.is_steady &= self.rate > 0 and value == self.at(number)
        self.has_risen |= value > self.value
        self.has_fallen |= value < self.value
        self.round, self.value, self.rises = number, value, self.rises + 1


class LeftOutRounds:
    def __init__(self, evaluation: Callable[[], Epoch | None]) -> None:
        self._evaluation = evaluation
        self._counts: dict[tuple[CodeType, int], _Count] = {}

    def compared(self, operand: Any) -> Any:
        """So `if seen > 1000` is taken once."""
        if type(operand) is not int or not (found := self._follow(operand, depth=2)):
            return operand
        loop, count = found
        if not count.is_steady or count.rises < EQUAL_RISES_OF_COUNT:
            return watched(operand, Watch(on_threshold=functools.partial(_doubt_above, loop, operand)))
        missing = max(count.at(loop.served) - operand, 0)  # The last batch may be smaller than the others.
        rounds = loop.left_out()
        first, last = count.at(rounds.start), count.at(rounds.stop)
        values = [*range(first, last, count.rate), last - missing]
        return watched(operand, loop.answering_for(values))

    def passes_multiple(self, number: int, period: int) -> bool:
        """So `if seen % 1000 == 0` is taken once. A shorter period has had its turn."""
        if not (found := self._follow(number, depth=3)):
            return False
        loop, count = found
        if not (count.is_steady and (count.rate == 1 or count.rises >= EQUAL_RISES_OF_COUNT)):
            _doubt_above(loop, number, period)
            return False
        if period <= count.rate * loop.served:
            return False
        rounds = loop.left_out(1)
        watch = loop.answering_for([count.at(rounds.stop)])
        if any(count.at(each) % period == 0 for each in rounds[:period]):
            return watch.stands_in(False, period)
        if count.value % math.gcd(count.rate, period) == 0:  # Otherwise it steps over every multiple.
            watch.on_later(math.lcm(count.rate, period))
        return False

    def _follow(self, value: int, depth: int) -> tuple[Epoch, _Count] | None:
        """Only near the cut, and for a value that has only risen. The script is `depth` calls up."""
        if (loop := self._evaluation()) is None:
            return None
        caller = sys._getframe(depth)
        place = caller.f_code, caller.f_lasti
        if (count := self._counts.get(place)) is None or count.serial != loop.serial:
            count = self._counts[place] = _Count(loop.serial, loop.served, value)
        has_short_batch = loop.is_in_last_round and count.value < value < count.at(loop.served)
        if count.round < loop.served and not has_short_batch:
            count.rise_to(loop.served, value)
        is_rising = count.has_risen and not count.has_fallen and value >= count.value
        return (loop, count) if loop.is_near_cut and is_rising else None


def _doubt_above(loop: Epoch, count: int, limit: float) -> None:
    """Nothing tells whether an uneven count, as of tokens, would get there."""
    if limit > count:
        loop.doubt_cut()
