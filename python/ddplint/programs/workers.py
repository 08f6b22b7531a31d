"""Runs a DataLoader's workers in the rank's own process, since a fork of the rank could not share them."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe

from ddplint.patches import registry, torch_private
from ddplint.programs import seeds


@functools.cache
def install() -> None:
    def get_iterator(original: Any, loader: Any) -> Any:
        is_stream = isinstance(loader.dataset, IterableDataset) and not isinstance(
            loader.dataset, IterDataPipe
        )
        if not (is_stream and loader.num_workers):
            return original(_without_workers(loader))
        seed = torch_private.draw_worker_seed(loader)
        return _InTurn(
            loader, [_Worker(original, loader, index, seed) for index in range(loader.num_workers)]
        )

    registry.wrap("torch.utils.data:DataLoader._get_iterator", get_iterator, "a fork cannot share workers")


def _without_workers(loader: Any) -> Any:
    twin = object.__new__(type(loader))
    vars(twin).update(vars(loader), num_workers=0, timeout=0, pin_memory=False)
    return twin


class _Worker:
    """Each reads the whole stream with generators of its own, and makes its own last, partial batch."""

    def __init__(self, get_iterator: Any, loader: Any, index: int, seed: int) -> None:
        own = _without_workers(loader)
        vars(own)["dataset"] = object.__new__(type(loader.dataset))
        vars(own.dataset).update({key: _copy(value) for key, value in vars(loader.dataset).items()})
        self._identity = {"id": index, "num_workers": loader.num_workers, "seed": seed + index}
        self._dataset, self._states = own.dataset, None
        with self._acting():
            seeds.seed_everything((seed + index) % 2**32)
            if loader.worker_init_fn:
                loader.worker_init_fn(index)
            self._batches = get_iterator(own)

    @contextlib.contextmanager
    def _acting(self) -> Iterator[None]:
        outer = seeds.swap_states(self._states)
        try:
            with torch_private.as_worker(dataset=self._dataset, **self._identity):
                yield
        finally:
            self._states = seeds.swap_states(outer)

    def fetch(self) -> list[Any]:
        """Empty when it has run out."""
        with self._acting():
            for batch in self._batches:
                return [batch]
        return []


def _copy(value: Any) -> Any:
    """A worker that consumes a list or a generator of the dataset's must leave the others theirs."""
    if isinstance(value, seeds.GENERATORS):
        return copy.deepcopy(value)
    return copy.copy(value) if isinstance(value, (list, dict, set, deque)) else value


class _InTurn:
    def __init__(self, loader: Any, workers: list[_Worker]) -> None:
        self._loader, self._workers = loader, deque(workers)

    def __iter__(self) -> _InTurn:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        while self._workers:
            if fetched := self._workers[0].fetch():
                self._workers.rotate(-1)
                return fetched[0]
            self._workers.popleft()
        raise StopIteration
