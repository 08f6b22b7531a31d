"""Watches what the script trains on, and in the second pass cuts each epoch to a few batches."""

from __future__ import annotations

import contextlib
import functools
import math
import statistics
import sys
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Subset

from ddplint.explore.protocol import LoaderFacts, LoaderName, Shortening
from ddplint.observe.sites import here
from ddplint.patches import registry, torch_private
from ddplint.programs import batches
from ddplint.programs.epochs import Epoch, Kind
from ddplint.programs.evaluations import Evaluations
from ddplint.programs.program import Program

STEPS_IN_EPOCH = 2
STEPS_OF_BATCH_LOOP = 3
"""A `for` loop that moves on in so many steps in a row is over batches, and not over epochs."""
RECOUNTED_BATCHES, COUNTED_EPOCHS = 2_000, 4
"""A shorter stream is counted in each of the first epochs, since its length can change with the shuffle."""
STAGES_OF_RANGE = 3
"""A `range` that is run more often than this is an epoch."""


class Horizon(NamedTuple):
    loop: Any
    """Identifies the outermost one that is known."""
    ticks_left: int
    may_go_on: bool = False


class Loaders:
    def __init__(self, program: Program) -> None:
        self.program, self.observer = program, program.observer
        self.shortening: Shortening = {}
        self.evaluations = Evaluations()
        self.epoch, self.backwards = -1, 0
        self.has_optimizer = False
        self.facts: dict[LoaderName, LoaderFacts] = {}
        self.trained_on: set[LoaderName] = set()
        """Those that had served a batch, and were still open, at a backward."""
        self.depths: Counter[LoaderName] = Counter()
        """How many items a step takes from each loop that moves on in every step."""
        self._last_counts: dict[LoaderName, tuple[int, ...]] = {}
        self.streamed: dict[LoaderName, int] = {}
        """How many items each loop of unknown length had, when it last ended."""
        self.costly_batches: dict[LoaderName, Any] = {}
        self.open: weakref.WeakValueDictionary[int, Epoch] = weakref.WeakValueDictionary()
        """By serial, so the outermost loop comes first."""
        self.fetching: list[Epoch] = []
        """Those that are working out their next item, outermost first."""
        self._evaluated: list[weakref.ref[Epoch]] = []
        """Innermost first. Each test of a count asks for it, so `open` is too slow."""
        self._costly_datasets: dict[int, Any] = {}
        self._fetched: Counter[LoaderName] = Counter()
        self._latest: weakref.WeakValueDictionary[LoaderName, Epoch] = weakref.WeakValueDictionary()
        self._streaks: Counter[LoaderName] = Counter()
        self._lengths: dict[LoaderName, list[int | None]] = defaultdict(list)
        self._main: Epoch | None = None
        self._lone: tuple[LoaderName, int] | None = None
        """The loop over batches, if it is in no known loop over epochs, and the batches in a step."""
        self._runs: dict[LoaderName, set[int]] = defaultdict(set)
        self._patched: set[type] = set()
        self._lengths_given = self._samples = 0
        self._wants_real_length = self._wants_every_sample = False

    def install(self) -> None:
        def assign(original: Any, loader: Any, attribute: str, value: Any) -> None:
            """In place of the constructor, which a subclass such as torchdata's never calls."""
            if attribute == "dataset":
                site = here(1).site
                vars(loader).setdefault("ddplint_name", (site.file, site.line, type(value).__name__))
                for subclass in type(loader).__mro__[: type(loader).__mro__.index(DataLoader)]:
                    self._patch_subclass(subclass)
            original(loader, attribute, value)

        reason = "epochs are counted, and cut short"
        registry.wrap("torch.utils.data:DataLoader.__setattr__", assign, reason)
        registry.wrap("torch.utils.data:DataLoader.__len__", self._length, reason)
        registry.wrap(
            "torch.utils.data:DataLoader.__iter__", functools.partial(self._iterate, "loader"), reason
        )
        registry.wrap(torch_private.FETCHES_SAMPLES, self._fetch, "a costly batch repeats its first samples")

    def _fetch(self, fetch: Any, fetcher: Any, indices: Any) -> Any:
        dataset = fetcher.dataset
        self._samples += len(indices) if isinstance(indices, list) else 1
        whole = dataset.dataset if type(dataset) is Subset else dataset
        loads_singly = not getattr(whole, "__getitems__", None)
        if self._wants_every_sample or not (
            self.program.is_training and fetcher.auto_collation and loads_singly
        ):
            return fetch(fetcher, indices)
        was_costly = id(dataset) in self._costly_datasets
        samples, is_costly = batches.load_samples(dataset, indices, self.observer, was_costly)
        if is_costly:
            self._costly_datasets[id(dataset)] = dataset
            self.observer.note(batches.REUSED)
        return fetcher.collate_fn(samples)

    @contextlib.contextmanager
    def loading_every_sample(self) -> Iterator[None]:
        self._wants_every_sample = True
        try:
            yield
        finally:
            self._wants_every_sample = False

    def _patch_subclass(self, subclass: type) -> None:
        wrappers: dict[str, Any] = {
            "__len__": self._length,
            "__iter__": functools.partial(self._iterate, "subclass"),
        }
        for name in wrappers.keys() & vars(subclass).keys() if subclass not in self._patched else ():
            setattr(subclass, name, registry.routed(wrappers[name], vars(subclass)[name]))
        self._patched.add(subclass)

    def _length(self, original: Any, loader: Any) -> int:
        given = self._lengths_given
        length = original(loader)
        is_short, self._lengths_given = given != self._lengths_given, given + 1  # It asked its base class.
        return (
            length if is_short or self._wants_real_length else self.short_length(loader.ddplint_name, length)
        )

    def _iterate(self, kind: Kind, original: Any, loader: Any) -> Epoch:
        vars(loader)["persistent_workers"] = False
        real, self._wants_real_length = None, True
        with contextlib.suppress(TypeError, NotImplementedError):
            real = len(loader)
        self._wants_real_length = False
        with self._unvaried():
            source = original(loader)
        is_fresh = isinstance(source, Epoch) and not source.served
        return source if is_fresh else Epoch(self, loader.ddplint_name, real, source, kind)

    def short_length(self, name: LoaderName, real: int) -> int:
        """It keeps what a last, partial accumulation and uneven ranks depend on."""
        if not self.shortening:
            return real
        if (short := self.shortening.get(name)) is None:
            return self.evaluations.in_short_epoch(real) if self.program.is_training else real
        depth, least = short.batches_per_step, short.real_length or real
        wanted = (STEPS_IN_EPOCH + len(short.odd_batches)) * depth + least % depth
        # A small surplus is kept as it is. So is the residue of any other, as of a loader of the same name.
        surplus, near = real - least, (STEPS_IN_EPOCH + 1) * depth
        return min(real, wanted + (surplus if 0 <= surplus < near else near + surplus % near))

    def cut_at(self, name: LoaderName, real: int | None) -> int | None:
        if not self.shortening:
            if torch.is_grad_enabled():
                return None
            kept = self.evaluations.in_whole_epoch(real, is_small=not self.observer.has_hollow_weights)
            return None if kept == real else kept
        short = self.shortening.get(name)
        return self.short_length(name, real if real is not None else (short and short.real_length) or 1 << 30)

    def count(self, name: LoaderName, rest: Iterator[Any], taken: int) -> int | None:
        """The length of a stream, of which so many items have been taken."""
        lengths = self._lengths[name]
        if len(lengths) < COUNTED_EPOCHS and all(each and each < RECOUNTED_BATCHES for each in lengths):
            left = batches.count(rest)
            lengths.append(None if left is None else taken + left)
        return lengths[-1]

    @contextlib.contextmanager
    def fetching_from(self, epoch: Epoch) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():  # A prefetcher, which no mode sees.
            yield
            return
        for outer in self.fetching[-1:] if epoch.is_loader else ():
            epoch.is_reused |= outer.kind == "subclass" and outer.serial > epoch.serial
        for outer in self.fetching if epoch.is_loader and not epoch.is_reused else ():
            outer.fed_by = epoch
        self.fetching.append(epoch)
        try:
            with self._unvaried() if epoch.is_loader else self.observer.variation.making_batch():
                yield
        finally:
            self.fetching.pop()

    @contextlib.contextmanager
    def _unvaried(self) -> Iterator[None]:
        """Augmentations draw and branch a great deal, but only to make the batch."""
        observer, variation, trace = self.observer, self.observer.variation, sys.gettrace()
        in_step, variation.in_step, operations = variation.in_step, False, observer.operations
        sys.settrace(None)
        try:
            yield
        finally:
            variation.in_step = in_step
            observer.discount(observer.operations - operations, self._samples)
            self._samples = 0
            sys.settrace(trace)

    def evaluation(self) -> Epoch | None:
        """The innermost loader's epoch that is open and does not train."""
        if torch.is_grad_enabled() or torch.compiler.is_compiling():  # Dynamo would break its graph here.
            return None
        for reference in self._evaluated:
            if epoch := reference():
                return epoch
        return None

    def note_evaluation(self, epoch: Epoch) -> None:
        self._evaluated = [weakref.ref(epoch), *(each for each in self._evaluated if each())]

    def note_fetch(self, epoch: Epoch) -> None:
        if epoch.kind != "bar" and not (epoch.is_loader and epoch.fed_by):
            self._latest[epoch.name] = epoch
            self._fetched[epoch.name] += 1

    def note_backward(self) -> None:
        self.backwards += 1
        self.trained_on.update(self._latest)
        fresh = {
            name: each
            for name, each in self._latest.items()
            if not each.fed_by and (each.is_loader or name in self.shortening)
        }
        main = self._main
        if main is None or (main.is_over and main.name not in fresh):
            going = (each for each in fresh.values() if not each.is_over or each.served == 1)
            # A loader that fetches ahead can have used up a shortened epoch by the first backward.
            main = min(going, key=lambda each: each.serial, default=main or next(iter(fresh.values()), None))
        else:
            main = fresh.get(main.name, main)
        self.epoch += main is not self._main
        self._main = main

    def end_step(self, has_jumped: bool) -> dict[LoaderName, LoaderFacts]:
        latest = dict(self._latest.items())
        # A jump past the end of an epoch moves the loop over epochs on.
        self._streaks = Counter({name: self._streaks[name] + (not has_jumped) for name in latest})
        for name, count in self._fetched.items():
            if name not in self.facts and self._is_batch_loop(latest.get(name)):
                self.facts[name] = LoaderFacts(latest[name].real, steps=1)
                self.facts[name].is_uncounted = latest[name].real is None and not latest[name].fed_by
            if (facts := self.facts.get(name)) and name in self.trained_on:
                # The first step also fetches ahead, and the last one of an epoch can be partial.
                facts.steps += 1
                facts.batches_per_step = count if facts.steps <= 2 else facts.batches_per_step
        for name in latest.keys() & self.trained_on:
            if self._streaks[name] >= STEPS_OF_BATCH_LOOP - 1:
                counts = self._last_counts[name] = (
                    *self._last_counts.get(name, ())[-2:],
                    self._fetched[name],
                )
                self.depths[name] = statistics.median_high(counts)  # An epoch's last step may be partial.
        self._fetched.clear()
        self._latest.clear()
        return self.facts

    def _is_batch_loop(self, epoch: Epoch | None) -> bool:
        """A lone range is left whole, since a jump reaches its end."""
        if epoch is None or epoch.is_loader or self._streaks[epoch.name] < STEPS_OF_BATCH_LOOP:
            return epoch is not None and epoch.is_loader
        if epoch.served <= self._fetched[epoch.name]:  # It begins anew in each step.
            return False
        if epoch.real is None and not epoch.fed_by:
            epoch.count()
        is_repeated = len(self._runs[epoch.name]) > STAGES_OF_RANGE
        return epoch.kind != "range" or is_repeated or bool(self._ranges_around(epoch))

    def _ranges_around(self, epoch: Epoch) -> list[Epoch]:
        return [each for each in self.open.values() if each.kind == "range" and each.serial < epoch.serial]

    def jump(self, steps: int) -> None:
        """A loop that no counter ends must still end, so that the test of the loop around it is made."""
        for epoch in self.open.values() if steps else ():
            if self._lone and epoch.name == self._lone[0] and not epoch.fed_by and epoch.kind != "range":
                epoch.jumped += steps * self._lone[1]

    def horizon(self) -> Horizon | None:
        """Ask before `end_step`."""
        if self.shortening:
            around = self._ranges_around(self._main) if self._main else []
            return Horizon(around[-1].serial, around[-1].remaining) if around else None
        moving = (
            each for each in self.open.values() if self._streaks[each.name] and each.name in self._latest
        )
        lasting = (each for each in moving if each.served > self._fetched[each.name])
        if not (batch := next((each for each in lasting if each.real and not each.fed_by), None)):
            return None
        around, left = self._ranges_around(batch), batch.remaining
        for depth, outer in enumerate(around):
            left += outer.remaining * math.prod(each.real or 1 for each in (*around[depth + 1 :], batch))
        depth = self._fetched[batch.name]
        self._lone = None if around else (batch.name, depth)
        if around:
            return Horizon(around[0].serial, left // depth)
        runs = self._runs[batch.name]
        runs.add(batch.serial)
        if batch.kind == "range" and len(runs) <= STAGES_OF_RANGE:
            return Horizon(batch.serial, left // depth)
        return Horizon((batch.name, batch.real), left // depth, may_go_on=True)
