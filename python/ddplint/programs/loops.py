"""Makes the script's own `for` loops over `range` and `enumerate` counters that can jump ahead."""

from __future__ import annotations

import ast
import math
import sys
import weakref
from collections.abc import Iterator, Sequence, Sized
from typing import Any

from ddplint.observe.branches import conditionals_in
from ddplint.observe.sites import Frame, here, is_machinery, is_user_code
from ddplint.programs.program import Program
from ddplint.programs.watched import plain

_PROGRESS_BARS = ("tqdm.std", "tqdm.auto", "tqdm.asyncio")
"""Their `trange` makes the range."""


class _Loop:
    is_counter = True

    def __init__(self, numbers: range, items: Iterator[Any] | None) -> None:
        self.value, self._numbers, self._items = numbers.start, numbers, items

    def __iter__(self) -> _Loop:
        return self

    def __next__(self) -> Any:
        item = None if self._items is None else next(self._items)
        value = self.value
        if value >= self._numbers.stop:
            raise StopIteration
        self.value = value + self._numbers.step
        return value if self._items is None else (value, item)


class _Range(Sequence[int]):
    def __init__(self, loops: Loops, site: Frame, numbers: range) -> None:
        self._loops, self._site, self._numbers = loops, site, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        return self._numbers[index]

    def __iter__(self) -> _Loop:
        return self._loops.open(self._site, self._numbers, None)


class Loops:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._open: weakref.WeakValueDictionary[Frame, _Loop] = weakref.WeakValueDictionary()

    def install(self) -> None:
        names = {"range": _like(range, self._range), "enumerate": _like(enumerate, self._enumerate)}
        for name, module in list(sys.modules.items()):
            variables = getattr(module, "__dict__", {})
            if name in _PROGRESS_BARS or is_user_code(variables.get("__file__") or "<>"):
                variables.update(
                    {**names, **{key: variables[key] for key in names.keys() & variables.keys()}}
                )

    def open(self, site: Frame, numbers: range, items: Iterator[Any] | None) -> _Loop:
        loop = self._open[site] = _Loop(numbers, items)
        return loop

    def ranges(self) -> dict[Frame, int]:
        """The length of each loop over a range that is running."""
        return {site: len(loop._numbers) for site, loop in self._open.items() if loop._items is None}

    def repetitions(self, sites: set[Frame]) -> int | None:
        lengths = [length for site, length in self.ranges().items() if site in sites]
        return math.prod(lengths) if lengths else None

    def scopes(self) -> dict[Any, Any]:
        """Whatever can hold a counter of the running script, by a name that lasts from step to step."""
        found: dict[Any, Any] = {(site.file, site.line): loop for site, loop in self._open.items()}
        frame = sys._getframe().f_back
        while frame is not None:
            if not is_machinery(frame.f_code.co_filename):
                found[frame.f_code.co_filename, frame.f_code.co_firstlineno] = frame
            frame = frame.f_back
        return found

    def _header(self) -> Frame | None:
        """The caller's line, if it opens a `for` loop outside the model."""
        site = here(1).site
        if site.function == "trange":
            site = here(2).frames[-1]
        if self.program.forward_depth or not is_user_code(site.file) or site.function.endswith("comp>"):
            return None
        return site if isinstance(conditionals_in(site.file).get(site.line, [None])[0], ast.For) else None

    def _range(self, *bounds: Any) -> Any:
        numbers, site = range(*bounds), self._header()
        return _Range(self, site, numbers) if site and numbers.step > 0 else numbers

    def _enumerate(self, iterable: Any, start: int = 0) -> Any:
        if not (site := self._header()):
            return enumerate(iterable, start)
        return self.open(site, range(plain(start), plain(start) + _length(iterable)), iter(iterable))


def _length(iterable: Any) -> int:
    """A jump past it ends the loop. Only a DataLoader's is trusted to be exact."""
    inner = getattr(iterable, "iterable", iterable)
    try:
        is_exact = isinstance(inner, Sized) and hasattr(inner.dataset, "__len__")  # type: ignore[attr-defined]
        return len(inner) if is_exact and hasattr(inner, "batch_sampler") else sys.maxsize // 2
    except (TypeError, AttributeError):
        return sys.maxsize // 2


def _like(builtin: type, make: Any) -> type:
    """A callable that `isinstance` still takes for the built-in class."""

    class Meta(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, builtin)

    return Meta(builtin.__name__, (), {})
