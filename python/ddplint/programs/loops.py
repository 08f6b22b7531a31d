"""Follows the script's own `for` loops, and makes those that count into counters that can jump ahead."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sized
from types import FrameType
from typing import Any, cast

import torch
from torch.utils.data import DataLoader

from ddplint.observe.sites import describe, here, is_machinery
from ddplint.programs.epochs import Epoch
from ddplint.programs.loaders import Loaders
from ddplint.programs.watched import plain

_ENDLESS = sys.maxsize // 2
_RANGE_ITERATOR = type(iter(range(0)))
_KNOWING_THEIR_LENGTH: tuple[type, ...] = (type(iter([])), type(iter(())), _RANGE_ITERATOR)


class _Numbering:
    """As `range`, or as `enumerate` if it has items. A jump past its last number ends it."""

    is_counter = True

    def __init__(self, numbers: range, items: Iterator[Any] | None = None) -> None:
        self.value, self._numbers, self._items = numbers.start, numbers, items
        self._expected, self._has_jumped = numbers.start, False
        self.is_over = False

    def __iter__(self) -> _Numbering:
        return self

    def __next__(self) -> Any:
        try:
            return self._advance()
        except StopIteration:
            self.is_over = True
            raise

    def _advance(self) -> Any:
        item, value = None if self._items is None else next(self._items), self.value
        self._has_jumped |= plain(value) != self._expected
        is_past_end = self._numbers.stop < _ENDLESS and value >= self._numbers.stop
        if is_past_end and (self._items is None or self._has_jumped):  # A stream's length may be a guess.
            raise StopIteration
        self.value = value + self._numbers.step
        self._expected = plain(self.value)
        return value if self._items is None else (value, item)

    def __length_hint__(self) -> int:
        return len(range(plain(self.value), self._numbers.stop, self._numbers.step))


class _Followed:
    """What a progress bar iterates, which it may do more than once."""

    def __init__(self, iterable: Any, follow: Callable[[Any], Any]) -> None:
        self._iterable: Any = iterable._iterable if isinstance(iterable, _Followed) else iterable
        self._follow = follow

    def __iter__(self) -> Iterator[Any]:
        return iter(self._follow(self._iterable))

    def __len__(self) -> int:
        return len(self._iterable)


class Loops:
    def __init__(self, loaders: Loaders) -> None:
        self.loaders, self.program = loaders, loaders.program
        self._counting: weakref.WeakValueDictionary[int, _Numbering] = weakref.WeakValueDictionary()
        self._serials = itertools.count()

    def enter(self, iterable: Any, caller: FrameType | None = None) -> Any:
        caller = caller or sys._getframe(1)
        # A script without a wrapper shows that it trains only at its first backward, and may evaluate before.
        is_evaluating = self.loaders.has_optimizer and not torch.is_grad_enabled()
        if (
            not (self.program.is_training or is_evaluating)
            or self.program.forward_depth
            or self.loaders.fetching
            or caller.f_code.co_flags & inspect.CO_GENERATOR  # It makes batches, and does not train on them.
            or threading.current_thread() is not threading.main_thread()
        ):
            return iterable
        site = describe(caller)
        follow = functools.partial(self._follow, site.file, site.line)
        if _is_progress_bar(iterable):
            iterable.iterable = _Followed(iterable.iterable, follow)
            return iterable
        return follow(iterable)

    def enter_bar(self, iterate: Any, bar: Any) -> Any:
        """A library's long loop, as for a diffusion model's samples, shows itself by its progress bar."""
        is_outside = self.program.is_training and not (self.program.forward_depth or self.loaders.fetching)
        if is_outside and _is_plain_sequence(bar.iterable):
            site = here(1).site
            name = site.file, site.line, "progress bar"
            bar.iterable = _Followed(
                bar.iterable, lambda it: Epoch(self.loaders, name, len(it), iter(it), "bar")
            )
        return iterate(bar)

    def _follow(self, file: str, line: int, iterable: Any) -> Any:
        if isinstance(iterable, (DataLoader, Epoch, dict, set, str)):
            return iterable
        name = file, line, type(iterable).__name__
        if numbering := _number(iterable):
            self._counting[next(self._serials)] = numbering
            if isinstance(iterable, itertools.count):
                return numbering
        if isinstance(iterable, range):
            return Epoch(self.loaders, name, len(iterable[:_ENDLESS]), numbering or iter(iterable), "range")
        inner = numbering._items if numbering else iterable
        is_exact = _is_plain_sequence(inner) or isinstance(inner, _KNOWING_THEIR_LENGTH)
        length = operator.length_hint(inner) if is_exact else None
        return Epoch(self.loaders, name, length, numbering or iter(iterable), "loop")

    def scopes(self) -> dict[Any, Any]:
        """Whatever can hold a counter of the running script, by a name that lasts from step to step."""
        # The last epoch's numbering is still held, and would pass for a new counter in every epoch.
        found: dict[Any, Any] = {key: each for key, each in self._counting.items() if not each.is_over}
        frame = sys._getframe().f_back
        while frame is not None:
            if not is_machinery(frame.f_code.co_filename):
                found[frame.f_code.co_filename, frame.f_code.co_firstlineno] = frame
            frame = frame.f_back
        return found


def _is_progress_bar(iterable: Any) -> bool:
    return type(iterable).__module__.startswith("tqdm") and getattr(iterable, "iterable", None) is not None


def _is_plain_sequence(iterable: Any) -> bool:
    """A list, a range, a tensor or an array, whose items cost nothing to pass over."""
    is_array = hasattr(iterable, "shape") and getattr(iterable, "ndim", 0) > 0 and isinstance(iterable, Sized)
    return is_array or isinstance(iterable, (list, tuple, range))


def _number(iterable: Any) -> _Numbering | None:
    if isinstance(iterable, range):
        return _Numbering(iterable) if iterable.step > 0 else None
    if type(iterable) is itertools.count:
        first, second = next(iterable), next(iterable)
        is_rising = type(plain(first)) is int and second > first
        return _Numbering(range(plain(first), _ENDLESS, plain(second - first))) if is_rising else None
    if type(iterable) is enumerate:
        items, start = cast(Any, iterable).__reduce__()[1]
        length = items.limit if isinstance(items, Epoch) else None
        length = operator.length_hint(items) if isinstance(items, _KNOWING_THEIR_LENGTH) else length
        return _Numbering(range(plain(start), _ENDLESS if length is None else plain(start) + length), items)
    return None
