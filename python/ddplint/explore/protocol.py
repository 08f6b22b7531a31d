"""What the explorer and the rank processes tell each other."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ddplint.observe.sites import Frame, Stack

RANKS = 2
OUT_OF_TIME = "the job did not finish in time; --timeout sets the limit"
Fields = dict[str, Any]
"""An object of the graph file, with stacks and parameter keys still in place of their ids."""
Arcs = dict[str, Counter[tuple[int, int]]]
"""For each file, how often control went from one line to another; line 0 is the caller."""
Weights = Literal["auto", "hollow", "real"]


class NeedsSecondRank(Exception):
    """The job can tell the ranks apart, so one process cannot stand for both."""


@dataclass(frozen=True)
class Job:
    target: str
    weights: Weights = "auto"
    loss: tuple[str, ...] = ()
    overlay: str = ""


@dataclass(frozen=True)
class ParameterKey:
    """Names a parameter alike in every process. A cast or a replacement starts a generation."""

    name: str
    generation: int = 0


class Steer(NamedTuple):
    """Confines a draw to the part of its distribution between two quantiles."""

    low: float
    high: float
    first_only: bool = False


@dataclass(frozen=True)
class Plan:
    """How one rank runs one step."""

    sample: int = 0
    skipped_steps: int = 0
    steers: dict[Frame, Steer] = field(default_factory=dict)
    forced: dict[Frame, bool] = field(default_factory=dict)


@dataclass
class Draw:
    """What one step did with the random numbers from one site."""

    stack: Stack
    stream: int
    """Identifies the generator's state: equal on two ranks means that they draw alike."""
    size: int = 0
    values: int = 0
    """How many different values it can give; 0 for a continuous draw."""
    bounded: bool = True
    escapes: int = 0
    """How many times Python read a value that depends on it."""
    via_data: bool = False
    thresholds: set[float] = field(default_factory=set)
    """The quantiles that it was compared with."""


@dataclass
class Decision:
    """A line where Python read a value that can vary."""

    stack: Stack
    source: str
    outcomes: set[bool] = field(default_factory=set)
    invented: bool = False
    forcible: bool = False
    draws: list[Stack] = field(default_factory=list)
    """Those that the value is known to come from."""

    def note_draw(self, draw: Draw) -> None:
        if draw.stack not in self.draws:
            self.draws.append(draw.stack)


@dataclass
class Record:
    """One rank's account of one step."""

    execution: Fields = field(default_factory=dict)
    parameters: dict[ParameterKey, Fields] = field(default_factory=dict)
    wrappers: list[Fields] = field(default_factory=list)
    draws: dict[Frame, Draw] = field(default_factory=dict)
    decisions: dict[Frame, Decision] = field(default_factory=dict)
    arcs: Arcs = field(default_factory=dict)
    seed: int = 0
    skipped: int = 0
    state: int = 0
    """A fingerprint of what the step leaves to the next."""
    changed_state: bool = True
    can_undo: bool = False
    """It changed nothing but numbers, flags and generators, which can be set back."""
    milestones: set[int] = field(default_factory=set)
    """In how many steps a counter will reach a value that it was compared with."""
    has_schedule: bool = False
    operations: int = 0
    hollow_elements: int = 0
    imported: list[str] = field(default_factory=list)
    limits: list[Fields] = field(default_factory=list)
    in_eval_mode: str | None = None
    error: str = ""
    unanswered: bool = False
    """One of its collectives had no match on the other rank."""
    is_last: bool = False
    """A script has ended, so no step can follow."""
    caveats: list[str] = field(default_factory=list)


@dataclass
class Owner:
    """A module of the model."""

    defined_at: Stack | None
    classes: list[tuple[str, str]]
    """The file and name of its class and of each base class."""
