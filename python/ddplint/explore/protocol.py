"""What the explorer and the rank processes tell each other."""

from __future__ import annotations

from collections import Counter
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, NamedTuple

from ddplint.explore.trails import Trail
from ddplint.explore.training_facts import TrainingFacts
from ddplint.observe.sites import Frame, Stack, at_line

MAX_STEERED_ELEMENTS = 4096
"""A larger draw is only resampled."""
ON_HOST = -2
"""In the graph file, in place of the number of a GPU."""
Fields = dict[str, Any]
"""An object of the graph file, with stacks and parameter keys still in place of their ids."""
Arcs = dict[str, Counter[tuple[int, int]]]
"""For each file, how often control went from one line to another; line 0 is the caller."""
Weights = Literal["auto", "hollow", "real"]


GapKind = Literal[
    "unmodelled", "budget", "raised", "declined", "not_forced", "not_reached", "eval_mode", "data_ran_out",
    "stand_in", "compiled", "stopped",
]  # fmt: skip
"""analyzer/graph/graph.h explains each, and gaps.cpp beside it says what it means for a verdict."""


class Gap(NamedTuple):
    kind: GapKind
    message: str
    stack: Stack = Stack()


@dataclass(frozen=True)
class Layout:
    """The launch's ranks, and which of them are run."""

    size: int
    ranks_per_node: int
    ranks: tuple[int, ...]
    by_hand: bool | None = None
    """Whether the script trains with no wrapper at all; None until a backward has come before any."""
    replays: bool = True
    """Whether a module's call may be answered from an earlier one."""
    longer_evaluations: tuple[int, ...] = ()
    """An evaluation of one of these lengths gets a round more when it is cut, to tell it from another."""
    longest_whole_evaluation: int = 0
    """None of up to so many rounds is cut."""
    shortest_cut_evaluation: int = 0
    """None is cut to fewer rounds."""

    @property
    def is_alone(self) -> bool:
        """One process stands for all the ranks, until the job does anything that tells them apart."""
        return len(self.ranks) == 1


@dataclass
class Restart(Exception):
    """The ranks must start anew, with more processes or with real weights."""

    ranks: tuple[int, ...] = ()
    """To be run beside those that are."""
    size: int | None = None
    """Of the world, where the script starts another than its launcher announced."""
    real_weights: bool = False
    by_hand: bool | None = None
    replays: bool = True
    longer_evaluations: tuple[int, ...] = ()
    longest_whole_evaluation: int = 0
    shortest_cut_evaluation: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Restart, astuple(self)


@dataclass(frozen=True)
class Issue:
    """A rank's part in a collective or a message. Ranks are positions among those that are run."""

    number: int
    """The rank's own, by which it waits for the result."""
    group: str
    members: tuple[int, ...]
    signature: str
    values: Any = None
    sends: bool | None = None
    """None for a collective."""
    peer: int = -1
    is_offer: bool = False
    """Only its values matter, as with gradients: the engine works out whether DDP would wait."""
    is_awaited: bool = True
    """A real rank could not end its step before the others have joined."""


LoaderName = tuple[str, int, str]
"""The file and line that made a DataLoader, and its dataset's class; or those of a loop and its iterable."""


@dataclass
class LoaderFacts:
    length: int | None = None
    odd_batches: list[int] = field(default_factory=list)
    """The position of the first batch of each further kind."""
    batches_seen: int | None = None
    """How many were looked through for those, unless that was all."""
    batches_per_step: int = 0
    steps: int = 0
    is_pulled: bool = False
    """The script calls `next` on it, so it is never cut short."""
    is_uncounted: bool = False
    """It is a stream that was too long to count."""


@dataclass(frozen=True)
class ShortEpoch:
    """How to shorten a loader that the script trains on."""

    real_length: int | None
    """On the rank that has the fewest batches."""
    batches_per_step: int
    odd_batches: tuple[int, ...]


Shortening = dict[LoaderName, ShortEpoch]


class Rounds(NamedTuple):
    """Of a loop that does not train: how many it really has, and how many were run."""

    real: int
    kept: int


@dataclass(frozen=True)
class Job:
    target: str
    weights: Weights = "auto"
    loss: tuple[str, ...] = ()
    overlay: str = ""
    sharding: str = ""
    """The strategy to shard its model by, in place of DDP."""


@dataclass(frozen=True)
class ParameterKey:
    """Names a parameter alike in every process. A cast or a replacement starts a generation."""

    name: str
    generation: int = 0


@dataclass(frozen=True)
class WrapperKey:
    """Names a wrapper alike in every process of its group."""

    position: int
    group: str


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
    has_uneven_loops: bool = False


DrawSource = Literal["chance", "route", "clock"]
"""A router's choice and a reading of the clock are steered as random numbers are."""


@dataclass
class Draw:
    """What one step did with the random numbers from one site."""

    stack: Stack
    stream: int
    """Identifies the generator's state: equal on two ranks means that they draw alike."""
    source: DrawSource = "chance"
    size: int = 0
    values: int = 0
    """How many different values it can give; 0 for a continuous draw."""
    bounded: bool = True
    escapes: int = 0
    """How many times Python read a value that depends on it."""
    blended_escapes: int = 0
    """Those of them in which it was one of many draws behind a number, as behind the size of a padding."""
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
    is_only_measured: bool = True
    """Only floating numbers were read, as for a log."""
    forcible: bool = False
    draws: list[Stack] = field(default_factory=list)
    """Those that the value is known to come from."""
    subject: int | None = None
    """If it tests data against a limit, a digest of the two the first time."""
    guards_update: bool = False
    """That test lies between a backward and its update."""

    def note_draw(self, draw: Draw) -> None:
        if draw.stack not in self.draws:
            self.draws.append(draw.stack)


@dataclass
class Progress:
    """What a program knows of its own schedule at the end of a step."""

    thresholds: dict[Frame, set[int]] = field(default_factory=dict)
    """For each test, in how many ticks a counter will reach a value that it is compared with there."""
    has_new_counter: bool = False
    """Its thresholds will show only in the next tick."""
    has_schedule: bool = False
    """It has a counter or an iterator, so later steps may differ."""
    ticked: bool = True
    """The counters were read: after each step, or once for each shortened epoch."""
    epoch: int = -1
    horizon: int | None = None
    """The last tick of the loops that it is in, if they tell."""
    may_go_on: bool = False
    """That is only the end of an epoch, and nothing tells how many will follow."""
    ranges: dict[Frame, int] = field(default_factory=dict)
    """The length of each loop over a range or over batches that the step began or ended in."""
    loaders: dict[LoaderName, LoaderFacts] = field(default_factory=dict)
    evaluations: dict[LoaderName, Rounds] = field(default_factory=dict)
    doubted_cuts: tuple[LoaderName, ...] = ()
    """The evaluations whose last round could not stand for all that were left out."""
    backwards: int = 0


@dataclass(frozen=True)
class Error:
    """What a rank raised."""

    headline: str
    kind: Literal["exhausted", "declined", "other"] = "other"
    """Its data ran out, or a check of its own fired. Real training would end there too."""
    stack: Stack = field(default_factory=Stack)
    event: Fields | None = None
    """For the graph, if it is torch's own refusal of what the job asked."""
    summary: str = ""
    """Empty if a made-up value, an exit or ddplint itself is behind it."""
    is_about_files: bool = False
    details: tuple[str, ...] = ()
    """The rest of its message, what to do about it, and the traceback."""

    def is_sound(self, is_whole_world: bool) -> bool:
        """A rank that is not run writes no file."""
        return bool(self.summary) and (is_whole_world or not self.is_about_files)

    def as_event(self, origin: str) -> Fields:
        return {"type": "raise", "origin": origin, "message": self.summary, "stack": self.stack}

    @property
    def text(self) -> str:
        return "\n".join((self.headline + at_line(self.stack), *self.details))


@dataclass
class Record:
    """One rank's account of one step."""

    execution: Fields = field(default_factory=dict)
    parameters: dict[ParameterKey, Fields] = field(default_factory=dict)
    wrappers: dict[WrapperKey, Fields] = field(default_factory=dict)
    groups: list[Fields] = field(default_factory=list)
    draws: dict[Frame, Draw] = field(default_factory=dict)
    decisions: dict[Frame, Decision] = field(default_factory=dict)
    arcs: Arcs = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    trail: Trail = field(default_factory=Trail)
    training: TrainingFacts = field(default_factory=TrainingFacts)
    seed: int = 0
    skipped: int = 0
    state: int = 0
    """A fingerprint of what the step leaves to the next."""
    changed_state: bool = True
    can_undo: bool = False
    """It changed nothing but numbers, flags and generators, which can be set back."""
    can_fork: bool = True
    operations: int = 0
    overhead: int = 0
    """What loading, a framework's Python and the care of each parameter have cost, in operators."""
    hollow_elements: int = 0
    imported: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    error: Error | None = None
    is_stalled: bool = False
    """It waited for a collective that no other rank joined, and what it did afterwards is void."""
    idle: str = ""
    """What to tell the user if all the ranks have ended, like this one, before they trained."""
    is_last: bool = False
    """The program has ended, so no step can follow."""

    @property
    def cost(self) -> int:
        return self.operations + self.overhead

    @property
    def has_failed(self) -> bool:
        return self.error is not None and not self.is_stalled


@dataclass
class Owner:
    """A module of the model."""

    defined_at: Stack | None
    classes: list[tuple[str, str]]
    """The file and name of its class and of each base class."""
