"""Asks a loader's sampler for the indices of an epoch, which loads no sample."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data

from ddplint.patches.torch_private import asks_for_draws

MAX_LISTED_SAMPLES = 1 << 21
"""A larger dataset's sampler takes too long to run to its end."""
FIRST_BATCHES = 64
"""How many are asked for then, and of a sampler that may be endless."""
_MAX_NESTING = 8


@dataclass
class Listing:
    batches: list[Any]
    is_whole: bool
    rest: Iterator[Any]
    """Gives the loader all that the sampler would have, these batches too."""


def list_batches(sampler: Iterator[Any], limit: int, is_affordable: Callable[[], bool]) -> Listing:
    batches: list[Any] = []
    try:
        for batch in sampler:
            batches.append(list(batch) if type(batch) is list else batch)  # A sampler may reuse its list.
            if len(batches) > limit or not is_affordable():
                return Listing(batches, False, itertools.chain(batches, sampler))
    except Exception as error:  # The script is to meet it at the batch where it really would.
        return Listing(batches, False, _then_raise(batches, error))
    return Listing(batches, True, iter(batches))


def _then_raise(batches: list[Any], error: Exception) -> Iterator[Any]:
    yield from batches
    raise error


def positions(batches: list[Any], size: int) -> Any:
    """As one array, or None if they are no positions in a dataset of that size."""
    flat: Iterable[Any] = batches
    if batches and (isinstance(batches[0], list) or getattr(batches[0], "ndim", 0) > 0):
        flat = itertools.chain.from_iterable(batches)
    try:
        found = np.fromiter(map(operator.index, flat), np.int64)
    except (TypeError, OverflowError):
        return None
    return found if len(found) and found.min() >= 0 and found.max() < size else None


def innermost(sampler: Any) -> Any:
    """The one that chooses the samples, inside any that only batch or divide what it gives."""
    for _ in range(_MAX_NESTING):
        if isinstance(sampler, data.DistributedSampler):  # Lightning's takes a sampler for its dataset.
            inner = getattr(getattr(sampler, "dataset", None), "_sampler", None)
        else:
            inner = getattr(sampler, "batch_sampler", None)
            inner = getattr(sampler, "sampler", None) if inner is None else inner
        if inner is None:
            break
        sampler = inner
    return sampler


def kind_of(sampler: Any) -> str:
    if isinstance(sampler, data.DistributedSampler):
        return "distributed"
    return "draws" if asks_for_draws(sampler) else "other"


def selection_of(sampler: Any, size: int) -> Any:
    """The positions that the script has chosen for the sampler to give, or None if it may give any."""
    chosen = sampler.indices if isinstance(sampler, data.SubsetRandomSampler) else sampler
    if isinstance(sampler, data.DistributedSampler) and hasattr(sampler, "dataset"):
        chosen = range(len(sampler.dataset))
        return None if len(chosen) >= size else np.arange(len(chosen))
    is_listed = isinstance(chosen, (list, tuple, range, np.ndarray, torch.Tensor))
    return positions(list(chosen), size) if is_listed else None


def unwrapped(dataset: Any) -> tuple[Any, list[Any]]:
    """The dataset behind any `Subset`, and the indices of each of those, outermost first."""
    tables = []
    while isinstance(dataset, data.Subset):
        tables.append(dataset.indices)
        dataset = dataset.dataset
    return dataset, tables


def through(tables: list[Any], indices: Any, size: int) -> Any:
    """Where these positions in a `Subset` lie in the dataset behind it; None if it holds other keys."""
    if indices is None:
        return None
    try:
        for table in tables:
            indices = np.asarray(table, np.int64)[indices]
    except (TypeError, ValueError, IndexError):
        return None
    return indices % size
