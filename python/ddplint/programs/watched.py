"""Numbers that report what they are compared with, so that a later run can land on the other side."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod")


def _ignore(_: Any) -> None:
    pass


@dataclass(frozen=True)
class Watch:
    """Ties a value to its source: value = scale * source + offset."""

    on_threshold: Callable[[float], None] = _ignore
    on_outcome: Callable[[bool], object] = _ignore
    scale: float = 1
    offset: float = 0
    discrete: bool = False
    counts: bool = False
    """The source is a counter, so a divisor or a modulus marks a step worth visiting."""
    on_moving_threshold: Callable[[float], None] | None = None
    """Takes over once another watched number is mixed in, which may move as fast as this one."""
    overrule: Callable[[bool, float], bool] | None = None
    """Gets the outcome of a test against a limit, and by how much; returns the outcome to give."""
    gives_way: bool = False
    """In a sum with another watched number, the other's watch is kept."""
    on_limit: Callable[[float], None] = _ignore
    """Also gets each threshold of a `<` or the like, which may be what ends a loop."""
    on_factor: Callable[[float], None] = _ignore
    """Gets each number that the value is multiplied by."""
    stands_for: Sequence[int] = ()
    """Values of the source that were left out, and for which it answers the tests that they would change."""
    stands_in: Callable[[bool, float], bool] = lambda is_limit, source: True
    """Gets each such test, and says whether to answer for them."""
    on_later: Callable[[float], None] = _ignore
    """Gets each threshold that lies beyond those values."""

    def answering(self, test: str, own: float, other: float) -> float:
        """The value with which to answer a comparison."""
        if not (self.stands_for and self.scale):
            return own
        source = (other - self.offset) / self.scale
        if source > self.stands_for[-1]:
            self.on_later(source)
        if test in ("eq", "ne"):
            is_left_out = source.is_integer() and int(source) in self.stands_for
            return other if is_left_out and self.stands_in(False, source) else own
        # A shortened loader's length is the first of them, and the index must stay below it.
        first, last = self.stands_for[0], self.stands_for[-1]
        return (
            self.scale * last + self.offset
            if first < source <= last and self.stands_in(True, source)
            else own
        )

    def report(self, value: float, is_limit: bool = False) -> None:
        if self.scale and math.isfinite(value):
            for edge in (value, value + 1) if self.discrete else (value,):
                self.on_threshold((edge - self.offset) / self.scale)
            if is_limit:
                self.on_limit((value - self.offset) / self.scale)

    def after(self, operation: str, other: float, reflected: bool) -> Watch:
        """The watch of the result of arithmetic with a plain number."""
        scale, offset = self.scale, self.offset
        if operation == "add":
            offset += other
        elif operation == "sub":
            scale, offset = (-scale, other - offset) if reflected else (scale, offset - other)
        elif operation == "mul":
            self.on_factor(other)
            scale, offset = scale * other, offset * other
        elif reflected or (operation == "mod" and not self.counts):
            scale = 0  # No longer linear: only the outcome can be reported.
        else:
            if self.counts:
                self.report(other)
            scale, offset = (scale, offset - other) if operation == "mod" else (scale / other, offset / other)
        return replace(self, scale=scale, offset=offset)


def plain(number: Any) -> Any:
    if isinstance(number, WatchedInt):
        return int.__add__(number, 0)
    return float.__mul__(number, 1.0) if isinstance(number, WatchedFloat) else number


class _Watched:
    watch: Watch

    def __reduce_ex__(self, _: Any) -> tuple[type, tuple[Any]]:
        return type(plain(self)), (plain(self),)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))


class WatchedInt(_Watched, int):
    __hash__ = int.__hash__

    def __and__(self, other: Any) -> Any:
        """`step & (step - 1)` is 0 at each power of two, and `step & 1023` at each multiple of one."""
        if self.watch.counts and isinstance(other, int):
            self.watch.report(1 << other.bit_length())
        return plain(self) & plain(other)


class WatchedFloat(_Watched, float):
    __hash__ = float.__hash__


def watched(number: Any, watch: Watch) -> Any:
    if isinstance(number, bool) or not isinstance(number, (int, float)):
        return number
    result = WatchedInt(number) if isinstance(number, int) else WatchedFloat(number)
    result.watch = watch
    return result


def _comparison(name: str) -> Callable[[_Watched, Any], Any]:
    def compare(self: _Watched, other: Any) -> Any:
        is_number = isinstance(other, (int, float))
        is_fixed = is_number and not (isinstance(other, _Watched) and other.watch.stands_for)
        own = self.watch.answering(name, plain(self), plain(other)) if is_fixed else plain(self)
        outcome = getattr(operator, name)(own, plain(other))
        if is_number:
            self.watch.report(plain(other), is_limit=name not in ("eq", "ne"))
            if self.watch.overrule and name not in ("eq", "ne"):
                outcome = self.watch.overrule(bool(outcome), plain(self) - plain(other))
            self.watch.on_outcome(bool(outcome))
        return outcome

    return compare


def _arithmetic(name: str, reflected: bool) -> Callable[[_Watched, Any], Any]:
    def compute(self: _Watched, other: Any) -> Any:
        left, right = (other, self) if reflected else (self, other)
        result = getattr(operator, name)(plain(left), plain(right))
        if not isinstance(other, (int, float)):
            return result
        watch = self.watch
        if watch.gives_way and name == "add" and isinstance(other, _Watched):
            return watched(result, other.watch.after(name, plain(self), reflected))
        if isinstance(other, _Watched) and not other.watch.gives_way and watch.on_moving_threshold:
            watch = replace(watch, on_threshold=watch.on_moving_threshold)
        return watched(result, watch.after(name, plain(other), reflected))

    return compute


for _name in _COMPARISONS:
    setattr(_Watched, f"__{_name}__", _comparison(_name))
for _name in _ARITHMETIC:
    setattr(_Watched, f"__{_name}__", _arithmetic(_name, reflected=False))
    setattr(_Watched, f"__r{_name}__", _arithmetic(_name, reflected=True))
