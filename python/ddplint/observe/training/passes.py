"""Records what each pass over a DataLoader gives: its sampler's indices, and its first samples."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import threading
from collections import Counter
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch.utils.weak import WeakIdKeyDictionary

from ddplint.explore.training_facts import Indices, Pass, PassKey
from ddplint.observe.sites import Frame, Stack, here, is_user_code
from ddplint.observe.training import digests, samplers
from ddplint.observe.training.chance import Chance
from ddplint.observe.values import history
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import unobserved

TRAINING_PASSES = 3
"""Of one loader. Two are alike where `set_epoch` comes at the end of the epoch, which is harmless."""
MAX_PASSES = 8
"""Of one loader, whether they train or not."""
MAX_SAMPLER_OPERATIONS = 1_000
MAX_ROWS, MAX_ELEMENTS = 2048, 1 << 22
"""Of one pass, whose samples are digested."""
ORDERED_SAMPLES = 32
FIRST_BATCHES = 4
"""So many are looked for among the inputs of the wrappers."""


@dataclass(frozen=True)
class _Origin:
    """Where a loader was made."""

    stack: Stack
    shuffled_at: Stack | None
    rebuilt_at: Stack | None = None


@dataclass
class _OpenPass:
    origin: _Origin
    facts: Pass
    began_at: int
    """How many backwards there had been."""
    key: PassKey | None = None
    """None until it has trained."""
    batches: list[int] = field(default_factory=list)
    elements: int = 0
    is_full: bool = False
    has_news: bool = True


class _Iterator:
    """Stands in for a loader's own."""

    def __init__(self, passes: Passes, loader: Any, source: Any, draws: tuple[int, int]) -> None:
        self.passes, self.loader, self.source = passes, loader, source
        self.draws = draws
        """How many shuffles and picks its sampler made as it was opened."""
        self.has_begun = False
        self.current: _OpenPass | None = None

    def __iter__(self) -> _Iterator:
        return self

    def __len__(self) -> int:
        return len(self.source)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["source"], name)

    def __next__(self) -> Any:
        return self.passes.fetch(self)


class Passes:
    def __init__(self, chance: Chance, values: ValueMode) -> None:
        self.chance, self.values = chance, values
        self._origins: dict[int, _Origin] = {}
        """Of the loader that the script last made for each dataset."""
        self._made = WeakIdKeyDictionary()
        """The origin of each loader."""
        self._samplers: dict[int, Stack] = {}
        self._announced: dict[int, Stack] = {}
        self._begun: list[_OpenPass] = []
        self._latest: _OpenPass | None = None
        self._counts: Counter[Frame] = Counter()
        self._backwards = 0

    def install(self) -> None:
        """After whatever else replaces a loader's iterator."""
        reason = "what the ranks train on is compared"
        registry.wrap("torch.utils.data:DataLoader.__init__", self._make_loader, reason)
        registry.wrap("torch.utils.data:DataLoader._get_iterator", self._open, reason)
        registry.wrap("torch.utils.data:DistributedSampler.__init__", self._make_sampler, reason)
        registry.wrap("torch.utils.data:DistributedSampler.set_epoch", self._set_epoch, reason)

    def _make_loader(self, construct: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        construct(loader, *args, **kwargs)
        origin = _Origin(here(), self.chance.shuffled_at)
        if is_user_code(origin.stack.site.file):
            self._origins[id(loader.dataset)] = origin
        else:
            for dataset in (loader.dataset, getattr(loader.dataset, "dataset", None)):
                if earlier := self._origins.get(id(dataset)):
                    origin = dataclasses.replace(earlier, rebuilt_at=origin.stack)
                    break
        self._made[loader] = origin

    def _make_sampler(self, construct: Any, sampler: Any, *args: Any, **kwargs: Any) -> None:
        construct(sampler, *args, **kwargs)
        self._samplers[id(sampler)] = here()

    def _set_epoch(self, set_epoch: Any, sampler: Any, *args: Any, **kwargs: Any) -> Any:
        self._announced[id(sampler)] = here()
        return set_epoch(sampler, *args, **kwargs)

    def _draws(self) -> tuple[int, int]:
        return self.chance.shuffles, self.chance.picks

    def _open(self, get_iterator: Any, loader: Any) -> Any:
        shuffles, picks = self._draws()
        source = get_iterator(loader)
        draws = self.chance.shuffles - shuffles, self.chance.picks - picks
        return _Iterator(self, loader, source, draws) if loader in self._made else source

    def fetch(self, iterator: _Iterator) -> Any:
        has_begun, iterator.has_begun = iterator.has_begun, True
        # No mode sees what another thread draws, and a pass without gradients does not train.
        is_watched = threading.current_thread() is threading.main_thread() and torch.is_grad_enabled()
        if is_watched and not has_begun:
            iterator.current = self._begin(iterator)
        current, shuffles = iterator.current, self.chance.shuffles
        try:
            batch = next(iterator.source)
        except StopIteration:
            if current:
                current.facts.has_all_rows, current.has_news = not current.is_full, True
            raise
        if is_watched:  # Only now, since a stream may take its samples from another loader.
            self._latest = current
        if current and not current.is_full:
            if current.facts.loader["sampler"] == "stream" and not current.batches:
                current.facts.epoch["is_shuffled"] |= self.chance.shuffles > shuffles
            with unobserved():
                _note_batch(current, batch)
        return batch

    def _begin(self, iterator: _Iterator) -> _OpenPass | None:
        loader, origin = iterator.loader, self._made[iterator.loader]
        site = origin.stack.site
        trained = sum(each.key is not None and each.key[0] == site for each in self._begun)
        if trained >= TRAINING_PASSES or self._counts[site] >= MAX_PASSES:
            return None
        self._counts[site] += 1
        facts = Pass(
            loader={**vars(origin), "loop_at": here()},
            share={"fed": [], "dataset_size": None, "batch_size": loader.batch_size},
            epoch={"order": [], "is_shuffled": iterator.draws[0] > 0},
        )
        current = _OpenPass(origin, facts, self._backwards)
        with self._aside():
            if isinstance(loader.dataset, data.IterableDataset):
                _describe_stream(facts, loader.dataset)
            else:
                self._describe_sampler(facts, iterator, is_first=not trained)
                # Real workers would make such samples up from seeds of their own.
                current.is_full = loader.num_workers > 0 and not facts.share.get("content")
        self._begun.append(current)
        return current

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """What is asked of the sampler and the dataset here is no part of the step."""
        values, variation = self.values, self.values.variation
        operations, in_step, variation.in_step = values.operations, variation.in_step, False
        try:
            yield
        finally:
            values.operations, variation.in_step = operations, in_step

    def _describe_sampler(self, facts: Pass, iterator: _Iterator, is_first: bool) -> None:
        loader = iterator.loader
        outermost = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        sampler = samplers.innermost(outermost)
        sampler_at = self._samplers.get(id(sampler)) or _definition_of_iter(sampler)
        facts.loader.update(sampler=samplers.kind_of(sampler), sampler_at=sampler_at)
        facts.epoch["announced_at"] = self._announced.pop(id(sampler), None)
        base, tables = samplers.unwrapped(loader.dataset)
        own_size, size, batches = _length(loader.dataset), _length(base), _length(outermost)
        if not size or not own_size:
            return

        limit = samplers.FIRST_BATCHES
        if batches is not None and max(size, batches) <= samplers.MAX_LISTED_SAMPLES:
            limit = max(limit, min(batches, 2 * own_size))
        before, budget = self._draws(), self.values.operations + MAX_SAMPLER_OPERATIONS
        listing = samplers.list_batches(
            torch_private.sampler_of(iterator.source), limit, lambda: self.values.operations < budget
        )
        torch_private.set_sampler_of(iterator.source, listing.rest)
        facts.epoch["is_shuffled"] = self._draws() != before or any(iterator.draws)
        content = digests.of_content(base, size)
        facts.share.update(dataset_size=size, content=content, batches=batches)
        with unobserved():
            if (
                given := samplers.through(tables, samplers.positions(listing.batches, own_size), size)
            ) is None:
                return
            facts.share["batch_size"] = -(-len(given) // len(listing.batches))
            spaced = given[:: max(len(given) // ORDERED_SAMPLES, 1) if listing.is_whole else 1]
            if content:
                facts.epoch["order"] = [digests.combined(content, int(i)) for i in spaced[:ORDERED_SAMPLES]]
            if is_first:
                offered = samplers.selection_of(sampler, own_size)
                if tables:
                    offered = samplers.through(tables, np.s_[:] if offered is None else offered, size)
                facts.indices = Indices(given, listing.is_whole, offered)

    def note_backward(self, inputs: list[int], wrappers: int) -> None:
        """`inputs` are the digests of the tensors that the forwards behind it were given."""
        trained = [self._latest] if self._latest else []
        for digest in inputs:
            # A look at the first batch, before the epoch, gives the same batch as the epoch does.
            if found := next((each for each in reversed(self._begun) if digest in each.batches), None):
                fed = found.facts.share["fed"]
                if (position := found.batches.index(digest)) not in fed:
                    fed.append(position)
                    found.has_news = True
                trained.append(found)
        for current in trained:
            if current.key is None:
                self._enrol(current, wrappers)
        self._backwards += 1

    def _enrol(self, current: _OpenPass, wrappers: int) -> None:
        name = current.origin.stack.site, wrappers
        earlier = [each for each in self._begun if each.key and each.key[:2] == name]
        # One line may make several loaders that are read side by side, which are no epochs of one.
        if all(each.began_at < current.began_at for each in earlier):
            current.key = *name, len(earlier)

    def take(self) -> dict[PassKey, Pass]:
        """The training passes of which something has become known."""
        news = {}
        for current in self._begun:
            if current.key and current.has_news:
                news[current.key] = dataclasses.replace(current.facts)
                current.facts.indices, current.has_news = None, False
        return news


def _note_batch(current: _OpenPass, batch: Any) -> None:
    facts, tensor = current.facts, digests.largest(batch)
    if tensor is None or not tensor.dim():
        current.is_full = True
        return
    if len(current.batches) < FIRST_BATCHES:
        current.batches.append(history.digest(tensor))
    facts.rows += digests.of_rows(tensor, MAX_ROWS - len(facts.rows))
    if facts.loader["sampler"] == "stream":
        facts.epoch["order"] = facts.rows[:ORDERED_SAMPLES]
        facts.share["batch_size"] = facts.share["batch_size"] or len(tensor)
    current.elements += tensor.numel()
    current.is_full = len(facts.rows) >= MAX_ROWS or current.elements >= MAX_ELEMENTS
    current.has_news = True


def _describe_stream(facts: Pass, stream: Any) -> None:
    # accelerate puts a stream of its own around the script's.
    inner = getattr(stream, "dataset", None)
    if isinstance(inner, data.IterableDataset) and not _definition_of_iter(stream):
        stream = inner
    facts.loader.update(sampler="stream", sampler_at=_definition_of_iter(stream))
    facts.share["dataset_size"] = _length(stream)


def _length(sized: Any) -> int | None:
    with contextlib.suppress(Exception):  # A wrapper may have a `__len__` that what it wraps lacks.
        return len(sized) if isinstance(sized, Sized) else None
    return None


def _definition_of_iter(iterable: Any) -> Stack | None:
    """If the script has written it."""
    code = getattr(inspect.unwrap(getattr(type(iterable), "__iter__", len)), "__code__", None)
    if code is None or not is_user_code(code.co_filename):
        return None
    return Stack((Frame(code.co_filename, code.co_firstlineno, function=code.co_name),))
