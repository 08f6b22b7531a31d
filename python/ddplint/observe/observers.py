"""Every observer of one rank, wired together."""

from __future__ import annotations

import contextlib
import itertools
import random
import sys
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from ddplint.explore.protocol import NeedsSecondRank, Owner, Plan, Record
from ddplint.observe.assignments import Assignments
from ddplint.observe.autograd_runs import AutogradRuns
from ddplint.observe.branches import LineTracer
from ddplint.observe.dispatch_mode import ValueMode
from ddplint.observe.function_mode import CallMode
from ddplint.observe.gradients import Gradients
from ddplint.observe.hollow import Hollow, is_hollow
from ddplint.observe.plain_backward import PlainBackward
from ddplint.observe.python_draws import PythonDraws
from ddplint.observe.recorder import Recorder
from ddplint.observe.sites import is_machinery, is_user_code
from ddplint.observe.variation import Variation
from ddplint.patches import torch_private
from ddplint.patches.torch_private import unobserved
from ddplint.world.collectives import Exchange
from ddplint.world.wrapper import Wrappers


class Observers:
    def __init__(
        self,
        hollow: bool,
        draws: PythonDraws,
        exchange: Exchange,
        on_rank_dependence: Callable[[NeedsSecondRank], None],
    ) -> None:
        self.recorder = Recorder()
        self.variation = draws.variation = Variation(on_rank_dependence)
        self.tracer = LineTracer()
        self.gradients = Gradients(self.recorder)
        self.hollow = Hollow(enabled=hollow)
        self.wrappers = Wrappers(self.gradients, self.tracer)
        self.values = ValueMode(self.hollow, self.variation)
        plain = PlainBackward(self.recorder, self.tracer, self.values)
        self.runs = AutogradRuns(self.recorder, self.gradients, plain)
        self.calls = CallMode(self.runs, self.variation)
        self.runs.observe_calls = self._observe_calls
        self.assignments = Assignments(self.recorder)
        self._modules = 0

        self.assignments.install()
        self.wrappers.install()
        self.runs.install()
        torch_private.load_in_process()
        torch_private.skip_truncated_normal(is_hollow)

    def _observe_calls(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if torch.overrides.has_torch_function((self,)) else self.calls

    def seed(self, seed: int) -> None:
        with unobserved():
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            self.hollow.salt = seed

    def begin_record(self, plan: Plan) -> None:
        self._modules = len(sys.modules)
        self.recorder.begin_step()
        self.variation.begin_step(plan)
        self.values.operations = 0

    def with_doubt(self, error: str) -> str:
        """The job may be right, and have been misled."""
        if (read := self.variation.invented_read) is None:
            return error
        headline, _, rest = error.partition("\n")
        doubt = (
            f"Before that, {read.file}:{read.line} read a value that ddplint had made up. "
            "If that is the cause, --weights real computes it."
        )
        return "\n".join(filter(None, (headline, doubt, rest)))

    def end_record(self, record: Record) -> None:
        recorder = self.recorder
        self.variation.in_step = False
        self.gradients.flush()
        self.assignments.flush()
        record.execution = recorder.end_step()
        record.parameters, record.wrappers = recorder.parameters.fields, self.wrappers.fields
        record.draws, record.decisions = self.variation.draws, self.variation.decisions
        record.arcs, record.limits = self.tracer.take_arcs(), recorder.limits
        record.caveats = recorder.caveats
        record.operations, record.hollow_elements = self.values.operations, self.hollow.elements
        # Only the newest are looked at: in a fork, touching an object copies its page.
        newest = itertools.islice(reversed(sys.modules.items()), max(len(sys.modules) - self._modules, 0))
        record.imported = [
            name
            for name, module in reversed(list(newest))
            if not is_user_code(getattr(module, "__dict__", {}).get("__file__") or "<>")
        ]

    def fingerprint(self, more: Any = None) -> int:
        """Of what a step leaves to the next."""
        parameters = self.recorder.parameters
        trainable = [(t.key, t.tensor.requires_grad) for t in parameters.by_tensor.values()]
        buffers = [b.shape for m in parameters.models for b in m.buffers() if not nn.parameter.is_lazy(b)]
        return zlib.crc32(
            repr((more, trainable, buffers, len(self.wrappers.fields))).encode(errors="replace")
        )

    def is_refused(self) -> bool:
        """Whether a step cannot even be tried; the graph's facts say why."""
        keys = self.wrappers.fields[0]["parameters"]
        return not keys or any(fields.get("lazy") for fields in self.recorder.parameters.fields.values())

    def owners(self) -> dict[str, Owner]:
        parameters = self.recorder.parameters
        return {
            name: Owner(parameters.defined_at.get(id(module), (None, None))[1], _classes(type(module)))
            for model in reversed(parameters.models)
            for name, module in model.named_modules()
        }


def in_eval_mode(model: nn.Module) -> str | None:
    """The outermost module that has trainable parameters and children, yet is not training."""
    for name, module in model.named_modules():
        is_leaf = next(module.children(), None) is None
        if not module.training and not is_leaf and any(p.requires_grad for p in module.parameters()):
            return name
    return None


def _classes(cls: type) -> list[tuple[str, str]]:
    files = ((getattr(sys.modules.get(base.__module__), "__file__", None), base) for base in cls.__mro__)
    return [(file, base.__name__) for file, base in files if file and not is_machinery(file)]
