"""What the benchmark's rows are made of."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bench.measure import Command, Cost

DDPLINT = Path(sys.executable).with_name("ddplint")
WORKLOADS = Path(__file__).with_name("workloads")
CLEAN, FINDINGS = (0,), (1,)
"""The exit code that a command must have. One that gave up must not pass for a quick one."""
Measured = tuple[Command, tuple[int, ...]]


class Line(NamedTuple):
    work: str
    compared: str
    measured: str
    goal: str = ""
    is_met: bool = True


@dataclass(frozen=True)
class Setup:
    folder: Path
    rounds: int


def baseline(name: str, file: Path) -> Measured:
    return [sys.executable, "-m", "bench.baselines", name, file], CLEAN


def times(ours: Cost, theirs: Cost) -> str:
    return f"{ours.seconds:.3g} s against {theirs.seconds:.3g} s"


def at_most(work: str, compared: str, ours: Cost, theirs: Cost, goal: float) -> Line:
    ratio = ours.seconds / theirs.seconds
    return Line(work, compared, f"{ratio:.2f} x ({times(ours, theirs)})", f"at most {goal} x", ratio <= goal)


def faster(work: str, compared: str, ours: Cost, theirs: Cost, goal: float | None = None) -> Line:
    ratio = theirs.seconds / ours.seconds
    measured = f"{ratio:.1f} x faster ({times(ours, theirs)})"
    return Line(work, compared, measured, f"at least {goal} x" if goal else "", ratio >= (goal or 0))
