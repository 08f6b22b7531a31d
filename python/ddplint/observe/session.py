"""One rank of a job function."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ddplint.explore.protocol import Job, NeedsSecondRank, Plan, Record
from ddplint.job_error import JobError
from ddplint.observe.hollow import mark_hollow
from ddplint.observe.observers import Observers, in_eval_mode
from ddplint.observe.python_draws import PythonDraws
from ddplint.patches import compiling, torch_private
from ddplint.programs import job as job_loader
from ddplint.programs.counters import Counters
from ddplint.programs.generators import save_generators
from ddplint.world.collectives import Exchange
from ddplint.world.rank_identity import become_rank


class Session(Observers):
    def __init__(
        self,
        job: Job,
        rank: int,
        draws: PythonDraws,
        exchange: Exchange,
        on_rank_dependence: Callable[[NeedsSecondRank], None],
    ) -> None:
        super().__init__(job.weights != "real", draws, exchange, on_rank_dependence)
        self.rank = draws.rank = rank
        self.steps_done = 0
        become_rank(rank, self.variation)
        compiling.switch_off(self.recorder.remark)
        torch_private.wrap_optimizer_steps(self.gradients.update)
        with self.values, self.calls:
            self.seed(0)
            model, self.step = job_loader.load(job, lambda: self.seed(0))
            self.wrapper = self.wrappers.wrap_model(model)
        self.model = self.wrapper.module
        if job.weights == "hollow":
            for parameter in self.model.parameters():
                if not nn.parameter.is_lazy(parameter):
                    mark_hollow(parameter)
        self.counters = Counters([self.model, self.step], self.variation)
        self._state = self._fingerprint()
        self._before_step = self.steps_done, self._state
        self._generators: dict[int, Callable[[], object]] = {}

    def run_step(self, plan: Plan) -> Record:
        record = Record(skipped=plan.skipped_steps)
        self._before_step, structure = (self.steps_done, self._state), self.fingerprint(self.wrapper.sync)
        self._generators = save_generators(self.counters.holders.values())
        self.steps_done += plan.skipped_steps
        record.seed = zlib.crc32(f"{self.rank}/{self.steps_done}/{plan.sample}".encode())
        self.seed(record.seed)
        self.counters.begin_step(plan.skipped_steps)
        self.gradients.begin_step()
        self.begin_record(plan)
        try:
            if not self.is_refused():
                with self.values, self.calls, self.tracer.tracing():
                    backward(self.step(self.wrapper))
        except BaseException as error:
            record.error = self.with_doubt(job_loader.explain(error))
        self.steps_done += 1
        self.end_record(record)
        record.milestones = self.counters.end_step()
        record.has_schedule = self.counters.has_schedule
        record.state = self._fingerprint()
        record.changed_state = record.state != self._state or bool(self.variation.own_generators)
        record.can_undo = (
            self.counters.can_undo()
            and self.variation.own_generators <= self._generators.keys()
            and structure == self.fingerprint(self.wrapper.sync)
        )
        self._state = record.state
        record.in_eval_mode = in_eval_mode(self.model)
        return record

    def undo(self) -> None:
        self.steps_done, self._state = self._before_step
        self.counters.undo()
        for restore in self._generators.values():
            restore()

    def _fingerprint(self) -> int:
        return self.fingerprint((self.counters.scalars(), self.wrapper.sync))


def backward(loss: Any) -> None:
    if isinstance(loss, torch.Tensor):
        loss.backward()
    elif loss is not None:
        raise JobError(
            f"`step` returned {type(loss).__name__}; it must return the loss tensor, "
            "or run backward itself and return None"
        )
