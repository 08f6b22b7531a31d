"""Lets a hollow storage seem freed. FSDP frees and refills a parameter by resizing its storage."""

from __future__ import annotations

import functools
from typing import Any

from ddplint.observe.values.taint import Facts
from ddplint.patches import registry


def resize(facts: Facts, size: int) -> None:
    """Stands in for the storage's `resize_`. There is no memory to give back."""
    _patch_sizes()
    facts.is_freed = size == 0


@functools.cache
def _patch_sizes() -> None:
    """Only now, so that other jobs are spared the cost."""
    for method in ("size", "nbytes"):
        registry.wrap(f"torch:UntypedStorage.{method}", _size, "it tells FSDP whether a unit is gathered")


def _size(size: Any, storage: Any) -> int:
    facts = getattr(storage, "ddplint_facts", None)
    return 0 if facts is not None and facts.is_freed else size(storage)
