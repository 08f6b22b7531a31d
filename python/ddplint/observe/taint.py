"""What a tensor's values depend on, as bits on its storage so that views share them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

DATA = 1 << 0
"""Passed to a wrapper."""
LOCAL = 1 << 1
"""May differ between ranks."""
AGREED = 1 << 2
"""Came out of a collective."""
INVENTED = 1 << 3
"""Made up, in place of a result that needs hollow values."""
GRADIENT = 1 << 4
"""Read from `.grad`."""
COUNTER = 1 << 5
FIRST_DRAW = 1 << 6
"""This bit and each higher one stands for one site that draws random numbers."""


class _NoStorage:
    """Stands in for the storage of a sparse or wrapper tensor."""


def storage_of(tensor: torch.Tensor) -> Any:
    if tensor.layout is torch.strided:
        try:
            return tensor.untyped_storage()
        except (RuntimeError, NotImplementedError):
            pass
    return vars(tensor).setdefault("ddplint_storage", _NoStorage())


def of(tensor: torch.Tensor) -> int:
    return getattr(storage_of(tensor), "taint", 0)


def put(tensor: torch.Tensor, bits: int) -> None:
    storage_of(tensor).taint = bits


def add(tensor: torch.Tensor, bits: int) -> None:
    put(tensor, of(tensor) | bits)


def mark_fixed(tensor: torch.Tensor) -> None:
    """For a made-up input that is the same in every step and on every rank, and so is not data."""
    storage_of(tensor).is_fixed = True


def is_fixed(tensor: torch.Tensor) -> bool:
    return getattr(storage_of(tensor), "is_fixed", False)


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found
