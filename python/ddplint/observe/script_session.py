"""One rank of a script. The script keeps control, so its steps are found from inside its own calls.

A step ends when every optimizer has updated. It starts with what follows the last update: logging,
validation, saving and loading the next batch.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ddplint.explore.link import Link
from ddplint.explore.protocol import NeedsSecondRank, Plan
from ddplint.explore.script_protocol import ScriptRecord, Shortening
from ddplint.observe.observers import Observers, in_eval_mode
from ddplint.observe.python_draws import PythonDraws
from ddplint.observe.repeats import Repeats
from ddplint.observe.sites import packages_on_stack
from ddplint.observe.untraced import untraced
from ddplint.patches import lightning as manual_optimization
from ddplint.patches import threads, torch_private
from ddplint.patches.registry import around
from ddplint.programs import errors, seeds
from ddplint.programs.counters import Counters
from ddplint.programs.loaders import Loaders
from ddplint.programs.loops import Loops

MAX_UPDATES_IN_STEP = 16
"""By one optimizer. Another that has not updated by then is not waited for."""
MAX_BACKWARDS_IN_STEP = 1024
AVERAGED_GRADIENT = 1e-3


class ScriptSession(Observers):
    def __init__(
        self, hollow: bool, draws: PythonDraws, on_rank_dependence: Callable[[NeedsSecondRank], None]
    ) -> None:
        super().__init__(hollow, draws, self._exchange, on_rank_dependence)
        self.link: Link | None = None
        self.loops = Loops(self.recorder)
        self.loaders = Loaders(self, self.loops)
        self.repeats = Repeats(self)
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._updates: Counter[int] = Counter()
        self._synchronized: list[Any] = []
        self._steps = self._backwards = self._depth = self._skipped = self._skipped_epochs = 0
        self._pause_after: int | None = None
        self._eval_mode: str | None = None
        self._scopes: dict[Any, Any] = {}
        self._counters: Counters | None = None
        self._epoch_at_tick = -1
        self._has_updated = False

        self.wrappers.fields.clear()
        self.wrappers.on_wrap, self.wrappers.on_call = self._on_wrap, self._on_call
        self.wrappers.on_prepare = self._synchronized.append
        self.runs.after_backward = self._after_backward
        torch_private.wrap_optimizer_steps(self._update)
        around(torch.optim.Optimizer, "__init__", self._on_optimizer)
        self.loaders.install()
        manual_optimization.install()

    def become_rank(self, rank: int, link: Link, shortening: Shortening, first_states: list[int]) -> None:
        self.link, self.loaders.shortening = link, shortening
        seeds.reseed(rank, first_states)  # Those that the script has not seeded differ by rank.

    def _exchange(self, signature: str, values: Any) -> Any:
        assert self.link
        return self.link.exchange(signature, values)

    def _on_wrap(self, wrapper: Any) -> None:
        if self.link is None:
            raise ValueError(
                "Default process group has not been initialized, please call init_process_group."
            )
        fields = self.wrappers.fields[wrapper.position]
        fields["built_by"] = packages_on_stack()
        for (
            event
        ) in self.recorder.events:  # They were made while another model was wrapped, but not this one.
            if event["type"] == "change":
                event["parameters"] = [key for key in event["parameters"] if key not in fields["parameters"]]
        self.assignments.forget()
        if not self.recorder.active:
            self.loops.install()
            self.begin_record(Plan())
        if self.is_refused():
            self._end_step(ScriptRecord(is_last=True))

    def _on_call(self, wrapper: Any, args: Any, kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self.repeats.forward(wrapper, args, kwargs, may_skip=False)
        if sys.gettrace() is None:
            self.tracer.trace_from_now()
        if not self._steps:
            self._eval_mode = in_eval_mode(wrapper.module) if self._eval_mode is None else self._eval_mode
        if wrapper.sync:
            self._synchronized.append(wrapper)
        is_early = self._backwards >= 2 and (not self._steps or self._pause_after is not None)
        return self.repeats.forward(wrapper, args, kwargs, may_skip=is_early)

    def _on_optimizer(self, construct: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        construct(optimizer, *args, **kwargs)
        self._optimizers.add(optimizer)

    def _after_backward(self) -> None:
        self._backwards += 1
        self.loaders.note_backward()
        was_synchronized = bool(self._synchronized)
        untraced(self._average_gradients)
        if self._backwards == self._pause_after:
            self._pause()
        if (was_synchronized and not self._optimizers) or self._backwards >= MAX_BACKWARDS_IN_STEP:
            self._end_step(ScriptRecord())

    def _average_gradients(self) -> None:
        """Scripts clip, compare and skip by the gradients' norm, which DDP makes equal on all ranks."""
        with torch_private.no_function_mode(), torch.no_grad():
            for wrapper in dict.fromkeys(self._synchronized):
                for parameter in self._averaged(wrapper):
                    if parameter.grad is None or not parameter.grad.is_sparse:
                        parameter.grad = self.hollow.filled(parameter, AVERAGED_GRADIENT)
        self._synchronized.clear()
        self.hollow.salt = self._steps * MAX_BACKWARDS_IN_STEP + self._backwards
        self.gradients.flush(after_backward=True)

    def _averaged(self, wrapper: Any) -> list[torch.Tensor]:
        """Where DDP tolerates a parameter that no rank has used, it leaves its `.grad` None."""
        assert self.link
        trainable = [parameter for parameter in wrapper.module.parameters() if parameter.requires_grad]
        if not (wrapper.find_unused_parameters or wrapper.static_graph):
            return trainable
        unused = {index for index, parameter in enumerate(trainable) if parameter.grad is None}
        unused &= self.link.offer((wrapper.position, len(trainable)), unused) or set()
        return [parameter for index, parameter in enumerate(trainable) if index not in unused]

    def _update(self, step: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        is_stock = step.__module__.startswith("torch.optim") and not isinstance(optimizer, torch.optim.LBFGS)
        if is_stock and self._steps and self.hollow.elements:  # It has its state, and nothing to compute.
            step = _run_closure
        result = self.gradients.update(step, optimizer, *args, **kwargs)
        if self.recorder.active and self._backwards:
            self._has_updated = True
            self._updates[id(optimizer)] += 1
            awaited = [o for o in self._optimizers if not self._updates[id(o)] and self.gradients.keys_of(o)]
            if not awaited or self._updates[id(optimizer)] >= MAX_UPDATES_IN_STEP:
                self._optimizers.difference_update(awaited)
                self._end_step(ScriptRecord())
        return result

    def finish(self, error: BaseException | None) -> None:
        explained = self.with_doubt(errors.explain(error)) if error else ""
        assert self.link
        if not self._steps and not self._backwards:
            where = "its first backward" if self.recorder.active else "it built a DistributedDataParallel"
            self.link.ask("failed", explained or f"the script ended before {where}")
        while True:
            self._end_step(ScriptRecord(error=explained, is_last=True))

    def _end_step(self, record: ScriptRecord) -> None:
        """Report the step, and return when the explorer wants the next."""
        assert self.link
        if self._pause_after is not None:
            record.ended_before_plan = True
            self._pause()
        sys.settrace(None)
        self._fill(record)
        self.link.report(record)
        if self._steps == 1:
            gc.freeze()  # A collection in a fork would touch, and so copy, every page.
        self._depth, self._backwards = max(self._depth, self._backwards), 0
        command, argument = self._next_command()
        skipped = argument if command == "advance" else 0
        self._skipped = skipped
        if record.ticked and self._counters:
            self._counters.begin_step(skipped)
            self._skipped_epochs += skipped
        self.begin_record(Plan() if command == "advance" else argument)
        if command == "advance":
            # With deep accumulation, only the last micro-batch is worth running in several ways.
            self._pause_after = self._depth - 1 if self._depth > 2 else 0
            if not self._pause_after:
                self._pause()
        self.tracer.trace_from_now()

    def _next_command(self) -> tuple[str, Any]:
        assert self.link
        while (message := self.link.next_command())[0] == "owners":
            self.link.send("done", self.owners())
        return message

    def _pause(self) -> None:
        assert self.link
        self._pause_after = None
        self.link.send("done", None)
        _, self.variation.plan = self._next_command()
        if self.variation.plan.sample:
            seeds.reseed(self.variation.plan.sample)
            self.hollow.salt = self.variation.plan.sample

    def _fill(self, record: ScriptRecord) -> None:
        self._steps += 1
        self.end_record(record)
        events = record.execution["events"]
        updates = any(event["type"] == "update" and event["parameters"] for event in events)
        record.execution["explicit_updates"] = updates or (record.is_last and self._has_updated)
        for fields in record.wrappers:
            fields["follows_setting"] = fields["setting"] == record.wrappers[0]["setting"]
        record.state = self.fingerprint()
        record.can_fork = not threads.has_message_queue_threads()
        record.in_eval_mode = self._eval_mode
        record.seed, record.skipped = self.variation.plan.sample, self._skipped
        record.loaders = self.loaders.end_step()
        record.epoch = self.loaders.epoch + self._skipped_epochs
        record.horizon = self.loaders.horizon()
        self._updates.clear()
        self.repeats.end_step()
        record.ticked = not self.loaders.shortening or self.loaders.epoch != self._epoch_at_tick
        if record.ticked and not record.is_last:
            self._epoch_at_tick = self.loaders.epoch
            record.milestones = self._read_counters()

    def _read_counters(self) -> set[int]:
        self._scopes.clear()
        self._scopes.update(self.loops.scopes())
        if self._counters is None:
            self._counters = Counters([*self.recorder.parameters.models, self._scopes], self.variation)
            return set()
        # An epoch has several steps, so only a counter of epochs moves by one in each.
        return self._counters.end_step(only_rate=1 if self.loaders.shortening else None)


def _run_closure(optimizer: Any, closure: Any = None) -> Any:
    with torch.enable_grad():
        return closure() if closure else None
