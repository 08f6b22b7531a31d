"""Watches the script's DataLoaders, and in the second pass cuts each epoch to a few batches."""

from __future__ import annotations

import contextlib
import dis
import itertools
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader

from ddplint.explore.protocol import LoaderFacts, LoaderName, Shortening, ShortEpoch
from ddplint.observe import outputs, taint
from ddplint.observe.sites import here, is_user_code
from ddplint.patches import registry
from ddplint.patches.torch_private import tree_map, unobserved
from ddplint.programs import batches
from ddplint.programs.loops import Loops
from ddplint.programs.program import Observer, Program

STEPS_IN_EPOCH = 2
BATCHES_IN_EVALUATION = 2
COSTLY_BATCH_OPERATIONS = 1_000
"""Once a batch takes this many operators to load, as hundreds of images do, it is served again and again."""
UNSHORTENED_EVALUATION = 64
"""The first pass leaves lengths alone, but stops a longer loop that computes no gradient."""


class Loaders:
    def __init__(self, program: Program, loops: Loops) -> None:
        self.program, self.observer, self.loops = program, program.observer, loops
        self.shortening: Shortening = {}
        self.epoch = -1
        self.facts: dict[LoaderName, LoaderFacts] = {}
        self.fetched: Counter[LoaderName] = Counter()
        self.latest: _Epoch | None = None
        self.looked_through: set[LoaderName] = set()
        self.costly_batches: dict[LoaderName, Any] = {}
        self._main: _Epoch | None = None

    def install(self) -> None:
        def construct(original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            original(loader, *args, **kwargs)
            site = here(1).site
            vars(loader)["ddplint_name"] = (site.file, site.line, type(loader.dataset).__name__)

        def length(original: Any, loader: Any) -> int:
            return self.short_length(loader.ddplint_name, original(loader))

        def iterate(original: Any, loader: Any) -> _Epoch:
            vars(loader)["persistent_workers"] = False
            real = None
            with contextlib.suppress(TypeError, NotImplementedError):
                real = real_length(loader)
            with _unvaried(self.observer):
                return _Epoch(self, loader.ddplint_name, real, original(loader))

        real_length = DataLoader.__len__
        registry.wrap("torch.utils.data:DataLoader.__init__", construct, "epochs are counted, and cut short")
        registry.wrap("torch.utils.data:DataLoader.__len__", length, "epochs are counted, and cut short")
        registry.wrap("torch.utils.data:DataLoader.__iter__", iterate, "epochs are counted, and cut short")

    def short_length(self, name: LoaderName, real: int) -> int:
        """It keeps what a last, partial accumulation and uneven ranks depend on."""
        if not self.shortening:
            return real
        if (short := self.shortening.get(name)) is None:
            return min(real, BATCHES_IN_EVALUATION + real % 2) if self.program.is_training else real
        depth, least = short.batches_per_step, short.real_length or real
        if abs(real - least) > max(least // 2, 1):  # Another loader that the same line made.
            return min(real, STEPS_IN_EPOCH * depth + real % 2)
        wanted = _whole_steps(short) * depth + least % depth
        return real if wanted >= least else wanted + min(real - least, STEPS_IN_EPOCH * depth)

    def note_backward(self) -> None:
        latest = self.latest
        if (
            latest is not None
            and latest is not self._main
            and (not self._main or self._main.name == latest.name)
        ):
            self._main = latest
            self.epoch += 1

    def end_step(self) -> dict[LoaderName, LoaderFacts]:
        for name, count in self.fetched.items():
            facts = self.facts[name]
            # The first step also fetches ahead, and the last one of an epoch can be partial.
            facts.steps += 1
            facts.batches_per_step = count if facts.steps <= 2 else facts.batches_per_step
        self.fetched.clear()
        return self.facts

    def horizon(self) -> int | None:
        """How many ticks the script's loops will run, if they tell."""
        main = self._main
        if main is None:
            return None
        if self.shortening:
            return self.loops.repetitions(main.outer_loops)
        if main.real is None or not (epochs := self.loops.repetitions(main.outer_loops)):
            return None
        return epochs * main.real // max(self.facts[main.name].batches_per_step, 1)


def _whole_steps(short: ShortEpoch) -> int:
    return STEPS_IN_EPOCH + len(short.odd_batches)


class _Epoch:
    def __init__(self, loaders: Loaders, name: LoaderName, real: int | None, source: Iterator[Any]) -> None:
        self.name, self.real = name, real
        self.outer_loops = set(loaders.loops.ranges())
        self._loaders, self._source, self._rest = loaders, source, source
        self._count, self._limit = 0, sys.maxsize

    def __iter__(self) -> _Epoch:
        return self

    def __len__(self) -> int:
        return self._loaders.short_length(self.name, len(self._source))  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __next__(self) -> Any:
        loaders = self._loaders
        is_training = torch.is_grad_enabled() and loaders.program.is_training
        with _unvaried(loaders.observer):
            if not self._count:
                self._plan(is_training)
            if self._count >= self._limit and not _expects_more(sys._getframe(1)):
                raise StopIteration
            batch = next(self._rest)
        self._count += 1
        if is_training:
            loaders.latest = self
            loaders.facts.setdefault(self.name, LoaderFacts(self.real))
            loaders.fetched[self.name] += 1
        with unobserved():
            for found in outputs.find(batch):
                taint.add(found.tensor, taint.DATA | taint.LOCAL)
        return batch

    def _plan(self, is_training: bool) -> None:
        loaders = self._loaders
        short = loaders.shortening.get(self.name)
        seen: list[Any] = []
        if (
            is_training
            and self.name not in loaders.looked_through
            and (not short or short.odd_batches or not self.real)
        ):
            loaders.looked_through.add(self.name)
            seen, is_all = batches.look_ahead(self._source, loaders.observer)
            self.real = len(seen) if is_all else self.real
            loaders.facts[self.name] = LoaderFacts(self.real, batches.odd_positions(seen))
        if not loaders.program.is_training and not short:
            pass  # Before the wrap a loader prepares something, such as features or statistics.
        elif not loaders.shortening:
            self._limit = sys.maxsize if torch.is_grad_enabled() else UNSHORTENED_EVALUATION
        elif self.real is not None:
            self._limit = loaders.short_length(self.name, self.real)
        else:
            self._limit = _whole_steps(short) * short.batches_per_step if short else BATCHES_IN_EVALUATION
        if short and self._limit < (self.real or sys.maxsize):
            # Each odd batch goes last in a step, where DDP reduces. Both ranks move the same positions.
            for step, position in enumerate(short.odd_batches, 2):
                if max(position, slot := step * short.batches_per_step - 1) < len(seen):
                    seen[slot], seen[position] = seen[position], seen[slot]
        self._rest = itertools.chain(seen, self._load(len(seen)))

    def _load(self, loaded: int) -> Iterator[Any]:
        costly, observer = self._loaders.costly_batches, self._loaders.observer
        while self.real is None or self.name not in costly:
            start = observer.operations
            try:
                batch = next(self._source)
            except StopIteration:
                return
            if observer.operations - start > COSTLY_BATCH_OPERATIONS:
                costly[self.name] = _copy(batch)
            loaded += 1
            yield batch
        yield from (_copy(costly[self.name]) for _ in range(loaded, self.real))


def _copy(batch: Any) -> Any:
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, batch)


def _expects_more(caller: FrameType) -> bool:
    """Whether the script calls `next` itself, and so may count on the loader's real length."""
    code = caller.f_code
    return is_user_code(code.co_filename) and dis.opname[code.co_code[caller.f_lasti]].endswith("CALL")


@contextlib.contextmanager
def _unvaried(observer: Observer) -> Iterator[None]:
    """Augmentations draw and branch a great deal, but only to make the batch."""
    if threading.current_thread() is not threading.main_thread():  # A prefetcher, which no mode sees.
        yield
        return
    variation, trace = observer.variation, sys.gettrace()
    in_step, variation.in_step, operations = variation.in_step, False, observer.operations
    sys.settrace(None)
    try:
        yield
    finally:
        variation.in_step = in_step
        observer.discount(observer.operations - operations)
        sys.settrace(trace)
