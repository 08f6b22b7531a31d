"""The loop around a job function's step."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ddplint.explore.protocol import Progress
from ddplint.job_error import JobError
from ddplint.programs import seeds
from ddplint.programs.counters import Counters
from ddplint.programs.generators import save_generators
from ddplint.programs.job import Step
from ddplint.programs.program import Observer, Program


class JobProgram(Program):
    noun, has_own_steps = "job", True

    def __init__(self, observer: Observer, rank: int, watches_counters: bool = True) -> None:
        super().__init__(observer)
        self.rank, self.watches_counters = rank, watches_counters
        self._counters: Counters | None = None
        self._steps = self._steps_before = 0
        self._generators: dict[int, Callable[[], object]] = {}

    def run(self, wrapper: Any, step: Step) -> NoReturn:
        if self.watches_counters:
            self._counters = Counters([getattr(wrapper, "module", wrapper), step], self.observer.variation)
        self.is_training = True
        self.observer.begin_training()
        while True:
            error = None
            try:
                backward(step(wrapper))
            except BaseException as raised:
                error = raised
            self.observer.end_step(error)

    def begin_step(self, skipped: int) -> None:
        self._steps_before, self._steps = self._steps, self._steps + skipped
        self.backwards = 0
        if self._counters:
            self._generators = save_generators(self._counters.holders.values())
            self._counters.begin_step(skipped)

    def seed_for(self, sample: int) -> int:
        return zlib.crc32(f"{self.rank}/{self._steps}/{sample}".encode())

    def reseed(self, seed: int) -> None:
        seeds.seed_everything(seed)

    def end_step(self) -> Progress:
        self._steps += 1
        progress = Progress(backwards=self.backwards)
        if self._counters:
            self._counters.end_step(progress)
        return progress

    def state(self) -> Any:
        return self._counters and self._counters.scalars()

    def can_undo(self, own_generators: set[int]) -> bool:
        return (
            bool(self._counters and self._counters.can_undo()) and own_generators <= self._generators.keys()
        )

    def undo(self) -> None:
        assert self._counters
        self._steps = self._steps_before
        self._counters.undo()
        for restore in self._generators.values():
            restore()


def backward(loss: Any) -> None:
    if isinstance(loss, torch.Tensor):
        loss.backward()
    elif loss is not None:
        raise JobError(
            f"`step` returned {type(loss).__name__}; it must return the loss tensor, "
            "or run backward itself and return None"
        )
