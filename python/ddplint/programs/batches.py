"""Looks through batches for ones of another kind: other keys, or an empty target."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ddplint.observe import outputs
from ddplint.observe.hollow import is_hollow
from ddplint.patches.torch_private import unobserved
from ddplint.programs.program import Observer

MAX_BATCHES = 1000
MAX_OPERATIONS = 5_000
MAX_ELEMENTS = 1 << 25
MAX_KINDS = 6
MAX_DEPTH = 5


def look_ahead(source: Iterator[Any], observer: Observer) -> tuple[list[Any], bool]:
    """The first batches, and whether they are all. Images cost more than text, so fewer are taken."""
    seen: list[Any] = []
    start, elements = observer.operations, 0
    for batch in source:
        seen.append(batch)
        elements += sum(found.tensor.numel() for found in outputs.find(batch))
        if (
            len(seen) >= MAX_BATCHES
            or elements > MAX_ELEMENTS
            or observer.operations - start > MAX_OPERATIONS
        ):
            break
    else:
        return seen, True
    return seen, False


def odd_positions(batches: list[Any]) -> list[int]:
    first: dict[Any, int] = {}
    with unobserved():
        for position, batch in enumerate(batches):
            first.setdefault(_kind(batch, MAX_DEPTH), position)
    return list(first.values())[1:MAX_KINDS]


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
