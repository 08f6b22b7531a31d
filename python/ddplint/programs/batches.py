"""Looks ahead through batches: for how many there are, and for ones with other keys or an empty target."""

from __future__ import annotations

import dataclasses
import itertools
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import torch

from ddplint.explore.protocol import Gap
from ddplint.host import processes
from ddplint.observe import outputs
from ddplint.observe.values.hollow import is_hollow
from ddplint.patches.torch_private import tree_map, unobserved
from ddplint.programs.program import Observer

MAX_BATCHES = 1000
MAX_OPERATIONS = 5_000
MAX_ELEMENTS = 1 << 25
MAX_KINDS = 6
MAX_FURTHER_CALLS, MIN_FURTHER_BATCHES = 1_500_000, 100
"""The look goes on unobserved, which is far cheaper, unless batches are so large that it would see few."""
MAX_COUNTED = 10_000
SECONDS_TO_READ = 60
"""Only for a stream that blocks, as on a process that the fork lacks."""
MAX_DEPTH = 5
COSTLY_BATCH_OPERATIONS = 400
"""Once a batch takes this many operators to load, as dozens of images do, what was loaded is reused."""
MIN_SAMPLES = 4
REUSED = Gap("not_reached", "loading is costly, so a few samples stood for the others")
_Result = TypeVar("_Result")


def load_samples(dataset: Any, indices: Any, observer: Observer, is_costly: bool) -> tuple[list[Any], bool]:
    """A batch's samples, and whether they are costly. If so, the first few stand for the others."""
    loaded: list[Any] = []
    repeats: list[Any] = []
    start = observer.operations
    for index in indices:
        if is_costly and len(loaded) >= MIN_SAMPLES:
            repeats.append(copy(loaded[len(repeats) % len(loaded)]))  # A `collate_fn` may write to it.
        else:
            loaded.append(dataset[index])
            is_costly |= observer.operations - start > COSTLY_BATCH_OPERATIONS
    return loaded + repeats, is_costly


def copy(batch: Any) -> Any:
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, batch)


def look_ahead(source: Iterator[Any], observer: Observer) -> tuple[list[Any], bool]:
    """The first batches, and whether they are all. Images cost more than text, so fewer are taken."""
    seen: list[Any] = []
    start, elements = observer.operations, 0
    for batch in source:
        seen.append(batch)
        elements += _elements(batch)
        if (
            len(seen) >= MAX_BATCHES
            or elements > MAX_ELEMENTS
            or observer.operations - start > MAX_OPERATIONS
        ):
            break
    else:
        return seen, True
    return seen, False


class Look(NamedTuple):
    odd_positions: list[int]
    """Of the first batch of each further kind."""
    batches: int


def look_through(batches: Iterable[Any]) -> Look:
    first: dict[Any, int] = {}
    position = -1
    with unobserved():
        for position, batch in enumerate(batches):
            first.setdefault(_kind(batch, MAX_DEPTH), position)
    return Look(list(first.values())[1:MAX_KINDS], position + 1)


def look_further(seen: list[Any], rest: Iterator[Any]) -> Look:
    """Through both. The rest is read in a fork, so that none of it is used up."""

    def affordable() -> Iterator[Any]:
        calls, elements = itertools.count(), 0
        while next(calls) < MAX_FURTHER_CALLS and elements < MAX_ELEMENTS:
            sys.setprofile(lambda *_: next(calls))
            try:
                batch = list(itertools.islice(rest, 1))
            except Exception as error:  # It counts as an odd batch, so the script itself will load it.
                batch, elements = [error], MAX_ELEMENTS
            sys.setprofile(None)
            if not batch:
                return
            elements += _elements(batch)
            yield from batch

    is_worth_it = _elements(seen[0]) * MIN_FURTHER_BATCHES <= MAX_ELEMENTS
    found = _in_fork(lambda: look_through(itertools.chain(seen, affordable()))) if is_worth_it else None
    return found or look_through(seen)


def _kind(value: Any, depth: int) -> Any:
    if isinstance(value, torch.Tensor):
        is_readable = value.layout is torch.strided and not is_hollow(value) and not value.is_complex()
        # Targets with nothing in them are all zeros, or all an ignored label.
        is_blank = is_readable and (not value.any() or bool((value < 0).all()))
        return value.dim(), value.numel() == 0, is_blank
    if depth and dataclasses.is_dataclass(value):
        value = getattr(value, "__dict__", {})
    if depth and isinstance(value, Mapping):
        return frozenset((str(key), _kind(item, depth - 1)) for key, item in value.items())
    if depth and isinstance(value, (list, tuple)):
        return frozenset(_kind(item, depth - 1) for item in value)
    return value if isinstance(value, bool) else type(value)


def count(source: Iterator[Any]) -> int | None:
    """How many items are left, found in a fork so that none is used up. None if they are too many."""

    def drain() -> int | None:
        counted = elements = 0
        with unobserved():
            for batch in source:
                counted, elements = counted + 1, elements + _elements(batch)
                if counted > MAX_COUNTED or elements > MAX_ELEMENTS:
                    return None
        return counted

    return _in_fork(drain)


def _in_fork(read: Callable[[], _Result]) -> _Result | None:
    def work() -> _Result:
        sys.settrace(None)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(SECONDS_TO_READ)
        return read()

    try:
        return processes.result_of_fork(work)
    except ChildProcessError:
        return None


def _elements(batch: Any) -> int:
    return sum(found.tensor.numel() for found in outputs.find(batch))
