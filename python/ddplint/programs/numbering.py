"""Counts in place of `range`, `enumerate` and `itertools.count`, with a value that a jump can move."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, cast

from ddplint.programs.watched import Watch, plain, watched

ENDLESS = sys.maxsize // 2


class Numbering:
    """As `range`, or as `enumerate` if it has items. A jump past its last number ends it."""

    is_counter = True

    def __init__(self, numbers: range, items: Iterator[Any] | None = None) -> None:
        self.value, self.numbers, self.items = numbers.start, numbers, items
        self._expected, self._has_jumped = numbers.start, False
        self.is_over = False
        self.watch: Watch | None = None
        """For its numbers, where no counter's watch is on them."""

    def __iter__(self) -> Numbering:
        return self

    def __next__(self) -> Any:
        try:
            return self._advance()
        except StopIteration:
            self.is_over = True
            raise

    def _advance(self) -> Any:
        item, value = None if self.items is None else next(self.items), self.value
        self._has_jumped |= plain(value) != self._expected
        is_past_end = self.is_finite and value >= self.numbers.stop
        if is_past_end and (self.items is None or self._has_jumped):  # A stream's length may be a guess.
            raise StopIteration
        self.value = value + self.numbers.step
        self._expected = plain(self.value)
        if self.watch and type(value) is int:
            value = watched(value, self.watch)
        return value if self.items is None else (value, item)

    def __length_hint__(self) -> int:
        return len(range(plain(self.value), self.numbers.stop, self.numbers.step))

    @property
    def is_finite(self) -> bool:
        return self.numbers.stop < ENDLESS

    def end_after(self, rounds: int) -> None:
        """Only a jump is held to that."""
        self.numbers = self.numbers[:rounds]

    def rounds_until(self, number: float) -> int:
        """That are still to come before it."""
        return math.ceil((number - self._expected) / self.numbers.step)

    def move(self, rounds: int) -> tuple[int, int]:
        """From where its last round left it. Returns how often that passes its end, and what is left."""
        target = self._expected + rounds * self.numbers.step
        if target != plain(self.value):
            self.value = target
        return divmod((target - self.numbers.start) // self.numbers.step, max(len(self.numbers), 1))


def numbering_of(iterable: Any, length_of: Callable[[Any], int | None]) -> Numbering | None:
    if isinstance(iterable, range):
        return Numbering(iterable) if iterable.step > 0 else None
    if type(iterable) is itertools.count:
        first, second = next(iterable), next(iterable)
        is_rising = type(plain(first)) is int and second > first
        return Numbering(range(plain(first), ENDLESS, plain(second - first))) if is_rising else None
    if type(iterable) is enumerate:
        items, start = cast(Any, iterable).__reduce__()[1]
        length = length_of(items)
        return Numbering(range(plain(start), ENDLESS if length is None else plain(start) + length), items)
    return None
