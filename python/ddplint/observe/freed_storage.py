"""Lets a hollow storage seem freed, since FSDP1 learns from its size whether a unit is gathered."""

from __future__ import annotations

import functools
from typing import Any

from ddplint.patches import registry
from ddplint.patches.fsdp import FSDP1


def install() -> None:
    registry.wrap(f"{FSDP1}.__init__", _construct, "other jobs are spared the cost of the patches")


def _construct(construct: Any, /, *args: Any, **kwargs: Any) -> None:
    _patch_sizes()
    construct(*args, **kwargs)


@functools.cache
def _patch_sizes() -> None:
    for method in ("size", "nbytes"):
        registry.wrap(f"torch:UntypedStorage.{method}", _size, "a hollow storage is never really freed")


def _size(size: Any, storage: Any) -> int:
    facts = getattr(storage, "ddplint_facts", None)
    return 0 if facts is not None and facts.is_freed else size(storage)
