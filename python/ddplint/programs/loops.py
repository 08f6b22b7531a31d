"""Follows the script's own `for` loops, and makes those that count into counters that can jump ahead."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import operator
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sized
from types import FrameType
from typing import Any, cast

import torch
from torch.utils.data import DataLoader

from ddplint.explore.protocol import LoaderName
from ddplint.observe.sites import Frame, describe, here, is_machinery, is_user_code
from ddplint.programs.epochs import Epoch
from ddplint.programs.loaders import Loaders
from ddplint.programs.members import file_of
from ddplint.programs.numbering import ENDLESS, Numbering, numbering_of
from ddplint.programs.watched import Watch

_KNOWING_THEIR_LENGTH: tuple[type, ...] = (type(iter([])), type(iter(())), type(iter(range(0))))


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
        self._counting: weakref.WeakValueDictionary[int, Numbering] = weakref.WeakValueDictionary()
        self._serials = itertools.count()
        self.are_even = True
        """Each has one length on all ranks."""
        self._tested: dict[LoaderName, set[tuple[Frame, float]]] = defaultdict(set)
        self._multiplied: set[LoaderName] = set()
        """The ranges whose number may go into a step, as in `epoch * len(loader) + index`."""
        self._landings: dict[LoaderName, int] = {}
        """The round at which a loop is to begin next."""
        self._enumerated: Sized | None = None

    def note_enumerated(self, iterable: Any) -> Any:
        """A wrapper around a loader knows its length, which its iterator does not."""
        is_wrapper = isinstance(iterable, Sized) and is_user_code(file_of(type(iterable)))
        self._enumerated = iterable if is_wrapper and not isinstance(iterable, DataLoader) else None
        return iterable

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
        enumerated, self._enumerated = self._enumerated, None
        if numbering := numbering_of(iterable, functools.partial(_length_of, enumerated)):
            if landing := self._landings.pop(name, 0):
                numbering.move(landing)
            self._counting[next(self._serials)] = numbering
            if isinstance(iterable, itertools.count):
                return numbering
        if isinstance(iterable, range):
            if numbering and self._carries() and not self._is_inside_batch_loop():
                tested, multiplied = (
                    functools.partial(each, name) for each in (self._note_test, self._note_factor)
                )
                numbering.watch = Watch(tested, counts=True, gives_way=True, on_factor=multiplied)
            return Epoch(self.loaders, name, len(iterable[:ENDLESS]), numbering or iter(iterable), "range")
        inner = numbering.items if numbering else iterable
        is_exact = _is_plain_sequence(inner) or isinstance(inner, _KNOWING_THEIR_LENGTH)
        length = operator.length_hint(inner) if is_exact else None
        return Epoch(self.loaders, name, length, numbering or iter(iterable), "loop")

    def _nest(self) -> tuple[Epoch, Numbering, Epoch, Numbering] | None:
        """The numbered loop over batches and the range of epochs around it, if a jump is to move both."""
        if not self._carries():
            return None
        loops = [(it, it.numbering) for it in self.loaders.open.values() if it.numbering]
        for position, (inner, numbers) in reversed(list(enumerate(loops))):
            around = [each for each in loops[:position] if each[0].kind == "range" and each[1].is_finite]
            if self.loaders.depths[inner.name] and not numbers.is_over and around:
                if around[-1][0].name not in self._multiplied:
                    return None
                if not numbers.is_finite and (length := self._length_handed_on(inner)):
                    numbers.end_after(length)
                if numbers.is_finite:
                    return inner, numbers, *around[-1]
        return None

    def _length_handed_on(self, loop: Epoch) -> int | None:
        """A generator that gives a loader's batches one for one is taken to be as long as that."""
        if (loader := loop.fed_by) is None:
            return None
        depths = self.loaders.depths
        is_in_step = loader.served == loop.served or depths[loader.name] == depths[loop.name]
        return loader.real if is_in_step else None

    def _carries(self) -> bool:
        return self.are_even and not self.loaders.shortening

    def _is_inside_batch_loop(self) -> bool:
        running = (each.name for each in self.loaders.open.values() if each.is_loader and not each.is_over)
        return not self.loaders.trained_on.isdisjoint(running)

    def jump(self, steps: int) -> None:
        """It goes on into a later epoch, so that `epoch * length + index` lands on the step."""
        if steps and (nest := self._nest()):
            inner, batches, _, epochs = nest
            passed, landing = batches.move(steps * self.loaders.depths[inner.name])
            if passed:
                epochs.move(passed - 1)
                self._landings[inner.name] = landing

    def epochs_ahead(self) -> Iterator[tuple[Frame, int]]:
        """In how many steps each epoch begins that a test singles out. No jump must pass over one."""
        if nest := self._nest():
            inner, batches, outer, epochs = nest
            for site, number in self._tested[outer.name]:
                if 0 <= (between := epochs.rounds_until(number)) < outer.remaining:
                    left = max(batches.rounds_until(batches.numbers.stop), 0) + between * len(batches.numbers)
                    yield site, math.ceil(left / self.loaders.depths[inner.name])

    def _note_test(self, name: LoaderName, number: float) -> None:
        self._tested[name].add((here(1).site, number))

    def _note_factor(self, name: LoaderName, factor: float) -> None:
        if factor > 1:
            self._multiplied.add(name)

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


def _length_of(enumerated: Sized | None, items: Any) -> int | None:
    if isinstance(items, Epoch):
        return items.limit
    if isinstance(items, _KNOWING_THEIR_LENGTH):
        return operator.length_hint(items)
    if type(items) is itertools.islice and sys.version_info < (3, 14):  # Later it keeps its bounds to itself.
        whole, *bounds = cast(Any, items).__reduce__()[1]
        if known := _length_of(None, whole):
            return len(range(known)[slice(*bounds)])
    with contextlib.suppress(TypeError, NotImplementedError):  # What it wraps may have no length.
        return None if enumerated is None else len(enumerated)
    return None
