"""Runs a command, and takes its time and memory."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.2
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    largest_megabytes: float
    """The peak of its largest process, as the kernel counted it."""


def run(command: Command, exits: tuple[int, ...]) -> Cost:
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as usage:
        # A child of this process would start with this one's peak memory as its own.
        counted = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={usage.name}", *command]
        start = time.perf_counter()
        status = subprocess.run(counted, stdout=output, stderr=output).returncode
        seconds = time.perf_counter() - start
        if status not in exits:
            output.seek(0)
            words = " ".join(map(str, command))
            raise SystemExit(f"`{words}` ended with {status}:\n{output.read().decode()[-2000:]}")
        return Cost(seconds, int(usage.read()) / 1024)


def alternate(commands: Sequence[tuple[Command, tuple[int, ...]]], rounds: int) -> list[Cost]:
    """The median cost of each. They take turns, so that a slow spell of the machine hits all alike."""
    table = [[run(command, exits) for command, exits in commands] for _ in range(rounds)]
    return [
        Cost(
            statistics.median(cost.seconds for cost in costs),
            statistics.median(cost.largest_megabytes for cost in costs),
        )
        for costs in zip(*table, strict=True)
    ]


def total_megabytes(command: Command, exits: tuple[int, ...]) -> float:
    """The peak of all its processes together, with each shared page counted once.

    It comes from a run of its own, since sampling slows the command.
    """
    peak, done = 0, threading.Event()

    def sample() -> None:
        nonlocal peak
        while not done.wait(SAMPLE_SECONDS):
            total = 0
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    total += child.memory_full_info().pss
            peak = max(peak, total)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        run(command, exits)
    finally:
        done.set()
        sampler.join()
    return peak / 2**20
