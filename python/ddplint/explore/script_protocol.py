"""What the explorer and a script's ranks tell each other, beyond a job's protocol."""

from __future__ import annotations

from dataclasses import dataclass, field

from ddplint.explore.protocol import Record

LoaderName = tuple[str, int, str]
"""The file and line that made a DataLoader, and its dataset's class."""


@dataclass
class LoaderFacts:
    length: int | None = None
    odd_batches: list[int] = field(default_factory=list)
    """The position of the first batch of each further kind."""
    batches_per_step: int = 0
    steps: int = 0


@dataclass(frozen=True)
class ShortEpoch:
    """How to shorten a loader that the script trains on."""

    real_length: int | None
    """On the rank that has the fewest batches."""
    batches_per_step: int
    odd_batches: tuple[int, ...]


Shortening = dict[LoaderName, ShortEpoch]


@dataclass
class ScriptRecord(Record):
    loaders: dict[LoaderName, LoaderFacts] = field(default_factory=dict)
    epoch: int = 0
    ticked: bool = False
    """The counters were read after this step: after each one, or once for each shortened epoch."""
    ended_before_plan: bool = False
    """It was shorter than the steps before it, and so was over before any draw could be steered."""
    can_fork: bool = True
    horizon: int | None = None
    """How many steps the script's loops will run, if they tell."""
