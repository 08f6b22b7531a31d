"""What the command asks for. analyzer/verify/plan.h writes it, under the same names."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SETTINGS: dict[str, dict[str, bool]] = {
    setting: {flag: flag == setting for flag in ("find_unused_parameters", "static_graph")}
    for setting in ("default", "find_unused_parameters", "static_graph")
}


class LaunchError(Exception):
    """No run can be made; the message tells the user why."""


@dataclass(frozen=True)
class Run:
    target: str
    kind: str = "job"
    setting: str = "default"
    strategy: str = "ddp"
    """As capture found it."""
    sharding: str = ""
    """The strategy that ddplint is to shard a job's model by."""
    steps: int = 8
    witness: list[dict[str, Any]] = field(default_factory=list)
    """The first steps: each has its `number`, `skipped`, and for its `ranks` a `seed` and `steers`."""
    witness_ranks: list[int] = field(default_factory=lambda: [0, 1])
    witness_size: int = 2
    """How many ranks the launch has, of which capture ran `witness_ranks`."""
    short_epochs: list[dict[str, Any]] = field(default_factory=list)
    longer_evaluations: list[int] = field(default_factory=list)
    longest_whole_evaluation: int = 0
    shortest_cut_evaluation: int = 0
    compiles: bool = False
    expects_graph_break: bool = False
    timed: bool = False
    """Time find_unused_parameters against the default, and audit nothing."""
    overlay: str = ""
    loss: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    timeout: float = 600

    def part_of(self, rank: int, ranks: int) -> int:
        """Which of `witness_ranks` it replays. In a smaller run, the last rank is still the last."""
        if rank == ranks - 1 and ranks < self.witness_size and self.witness_size - 1 in self.witness_ranks:
            rank = self.witness_size - 1
        return self.witness_ranks.index(rank) if rank in self.witness_ranks else 1


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    backend: str = "auto"
    ranks: int = 2
    stall_timeout: float = 10


def read_plan(path: Path) -> Plan:
    fields = json.loads(path.read_text())
    return Plan(**{**fields, "runs": [Run(**run) for run in fields["runs"]]})
