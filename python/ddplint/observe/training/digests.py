"""Digests of samples and batches, which are equal on two ranks where the values are."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ddplint.observe import outputs
from ddplint.observe.values import history
from ddplint.observe.values.hollow import is_hollow
from ddplint.patches.torch_private import tree_leaves, unobserved
from ddplint.programs import seeds
from ddplint.programs.generators import save_generators
from ddplint.world.devices import devices


def combined(*parts: int) -> int:
    """Positive, as the graph file wants it."""
    return history.mix(*parts) % (1 << 62) + 1


def tensors_of(value: Any) -> list[torch.Tensor]:
    """Those that hold data. The caller hides this from the modes."""
    found = (each.tensor for each in outputs.find(value))
    return [
        tensor
        for tensor in found
        if type(tensor) is not torch.nn.Parameter
        and not (tensor.is_nested or tensor.is_meta)
        and tensor.layout is torch.strided
    ]


def largest(value: Any) -> torch.Tensor | None:
    """It stands for a sample or a batch, since labels and masks can be alike for different samples."""
    return max(tensors_of(value), key=torch.Tensor.numel, default=None)


def of_rows(batch: torch.Tensor, limit: int) -> list[int]:
    if is_hollow(batch):
        whole = history.digest(batch)
        return [combined(whole, row) for row in range(min(len(batch), limit))]
    rows = batch[:limit].detach().resolve_conj().clone(memory_format=torch.contiguous_format)
    if not rows.numel():
        return []
    data = rows.view(-1).view(torch.uint8).view(len(rows), -1).numpy()
    return [zlib.crc32(row) for row in data]


def of_content(dataset: Any, size: int) -> int:
    """Tells whether two ranks hold one dataset, whatever their augmentations draw.

    It is 0 for a dataset that makes its samples up, whatever their index.
    """
    try:
        with _generators_kept(dataset):
            first, middle = (_of_sample(dataset, index) for index in (0, size // 2))
    except Exception:  # Its keys are no positions, or it cannot be read out of turn.
        return 0
    return combined(first, middle, size) if first != middle else 0


def _of_sample(dataset: Any, index: int) -> int:
    seeds.seed_everything(0)
    sample = dataset[index]
    with unobserved():
        if (tensor := largest(sample)) is not None:
            return history.digest(tensor)
    leaves = tree_leaves(dict(sample) if hasattr(sample, "keys") else sample)
    if arrays := [np.asarray(leaf) for leaf in leaves if hasattr(leaf, "__array_interface__")]:
        return zlib.crc32(max(arrays, key=np.size).tobytes())
    return history.of_text(repr([leaf for leaf in leaves if isinstance(leaf, (int, float, str, bytes))]))


@contextlib.contextmanager
def _generators_kept(dataset: Any) -> Iterator[None]:
    with unobserved():
        restorers = save_generators([devices.generator, *getattr(dataset, "__dict__", {}).values()])
    states = seeds.swap_states(None)
    try:
        yield
    finally:
        seeds.swap_states(states)
        with unobserved():
            for restore in restorers.values():
                restore()
