"""What a rank tells the explorer about its data and its loss. analyzer/graph/training.h explains it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ddplint.observe.sites import Frame

PassKey = tuple[Frame, int, int]
"""The line that made a loader, how many wrappers there were, and which of its training passes it is."""


@dataclass(frozen=True)
class Indices:
    """NumPy arrays of positions in the dataset behind any `Subset`."""

    given: Any
    is_whole: bool
    offered: Any
    """None for all of them."""


@dataclass
class Pass:
    """One rank's way through a loader, as far as it has got."""

    loader: dict[str, Any]
    share: dict[str, Any]
    epoch: dict[str, Any]
    indices: Indices | None = None
    """Only of a loader's first pass, and only in the first record that has the pass."""
    rows: list[int] = field(default_factory=list)
    """The digests of its first samples."""
    has_all_rows: bool = False


@dataclass
class TrainingFacts:
    """What is new in one step."""

    passes: dict[PassKey, Pass] = field(default_factory=dict)
    backwards: list[dict[str, Any]] = field(default_factory=list)
    schedules: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By the order in which they were made."""
    run: dict[str, Any] = field(default_factory=dict)
    """The fields that are about the whole run."""
