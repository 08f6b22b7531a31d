"""A script while it is composed: its shape, and the lines that the pieces have put into each slot."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

MARK = "  # cause"


@dataclass(frozen=True)
class Piece:
    """`write(draft, faulty)` adds one concern to a script, done wrongly or in a healthy look-alike."""

    write: Callable
    fits: Callable = lambda draft: True
    claims: frozenset = frozenset()  # Two pieces with a claim in common are never in one script.
    can_fail: bool = True
    masks: bool = False  # Its healthy form could keep another piece's fault from showing.

    @property
    def name(self):
        return self.write.__name__


def piece(table, claims=(), **traits):
    def register(write):
        table.append(Piece(write, claims=frozenset(claims), **traits))
        return write

    return register


def block(header, *bodies):
    return header + "\n" + textwrap.indent("\n".join(filter(None, bodies)), "    ")


@dataclass
class Draft:
    """The slots are named in `frames.py`, which puts them in order."""

    rng: object
    family: str
    nodes: int
    per_node: int
    epochs: int
    steps: int  # In an epoch.
    batch: int
    extra_rows: int = 0  # Beyond those that fill every rank's batches.
    loop: tuple[str, str] = ("x", "loader")
    loop_is_cause: bool = False
    wrap: str | None = None  # In place of DDP. The script is then compared with one that uses DDP.
    wrap_options: list = field(default_factory=list)
    trained: str = "model.parameters()"
    flags: list = field(default_factory=list)  # Variables that the loop passes to the model.
    loss: str = "{output}.square().mean()"
    update: str = "{forward}\nloss.backward()\n{before_update}\noptimizer.step()\noptimizer.zero_grad()"
    engine_update: str | None = None  # In its place, where the wrapper owns the optimizer.
    resume: str | None = None  # Sets `saved`. The script then trains in two stages.
    state: dict = field(default_factory=dict)  # Variables that outlive an epoch, with their first values.
    stateful: list = field(default_factory=lambda: ["optimizer"])  # Objects with a `state_dict`.
    slots: dict = field(default_factory=lambda: defaultdict(list))
    names: Counter = field(default_factory=Counter)
    writes_fault: bool = False

    @property
    def world(self):
        return self.nodes * self.per_node

    @property
    def total(self):
        return self.epochs * self.steps

    def choose(self, *options):
        """One of the options. A false one does not fit this script."""
        return self.rng.choice([option for option in options if option])

    def text(self, lines):
        """Only the faulty piece keeps its marks."""
        lines = textwrap.dedent(lines).strip("\n").rstrip()
        return lines if self.writes_fault else lines.replace(MARK, "")

    def add(self, slot, lines):
        self.slots[slot].append(self.text(lines))

    def fresh(self, name):
        self.names[name] += 1
        return name if self.names[name] == 1 else f"{name}{self.names[name]}"

    def variable(self, name, first_value):
        name = self.fresh(name)
        self.state[name] = first_value
        return name
