"""The recording observer of one rank: wires all that watches it, and answers the explorer."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import itertools
import sys
import zlib
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import nn

from ddplint.explore.protocol import Error, Fields, Gap, Layout, Owner, Plan, Record
from ddplint.explore.scheduler import Assignment
from ddplint.host import isolation
from ddplint.observe.assignments import Assignments
from ddplint.observe.autograd_runs import AutogradRuns
from ddplint.observe.branches import LineTracer
from ddplint.observe.compiled import CompiledCalls
from ddplint.observe.draws.python_draws import PythonDraws
from ddplint.observe.draws.variation import Variation
from ddplint.observe.function_mode import CallMode
from ddplint.observe.gradients import Gradients
from ddplint.observe.plain_backward import PlainBackward
from ddplint.observe.recorder import Recorder
from ddplint.observe.repeats import Repeats
from ddplint.observe.replay.module_calls import ModuleCalls
from ddplint.observe.roles import RoleTests
from ddplint.observe.sharding.strategies import Strategies
from ddplint.observe.sites import is_machinery, is_user_code
from ddplint.observe.state.stock_steps import StockSteps
from ddplint.observe.state.trained_state import TrainedState
from ddplint.observe.training.watch import TrainingWatch
from ddplint.observe.untraced import leave_busy_functions_untraced, untraced
from ddplint.observe.values import history
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.observe.values.hollow import Hollow, is_hollow
from ddplint.observe.wrappers import Wrappers
from ddplint.patches import compiling, kernels, lightning, registry, stand_ins, threads, torch_private
from ddplint.programs import errors, workers
from ddplint.programs.program import Program
from ddplint.world.devices import devices
from ddplint.world.simulated import SimulatedWorld

CALLS_PER_OPERATION, OPERATIONS_PER_PARAMETER = 2, 3
DEAR_ACCUMULATION = 10_000
"""In operators, for the micro-batches so far."""
MAX_LOADING = 2_000
"""Of one batch. The first also pays for the look ahead."""


class Session:
    program: Program
    is_exploring = True

    def __init__(
        self,
        gpus: int,
        hollow: bool,
        draws: PythonDraws,
        assign: Callable[[Layout], Assignment],
        give_up: Callable[[str], NoReturn],
    ) -> None:
        self.recorder = Recorder()
        self.world = SimulatedWorld(gpus, self.recorder, assign, give_up)
        self.variation = draws.variation = Variation(self.world.depends_on_rank)
        self.tracer = LineTracer()
        self.roles = RoleTests(self.tracer)
        self.gradients = Gradients(self.recorder)
        self.hollow = Hollow(enabled=hollow)
        self.values = ValueMode(self.hollow, self.variation)
        self.wrappers = Wrappers(self.world, self.gradients, self.hollow, self.tracer)
        self.runs = AutogradRuns(
            self.recorder, self.gradients, PlainBackward(self.recorder, self.tracer, self.values)
        )
        self.calls = CallMode(self.runs, self.variation, self._fail_unseen)
        self.assignments = Assignments(self.recorder)
        self.repeats = Repeats(self.wrappers)
        self.strategies = Strategies(self.wrappers)
        self.state = TrainedState(self.wrappers, self.values, self.calls)
        self.stock_steps = StockSteps(self.state.replicas, self.hollow)
        self.training = TrainingWatch(self.wrappers, self.values)
        self.modes = contextlib.ExitStack()
        self._plan: Plan | None = None
        """None until the explorer has asked for the first step."""
        self._seed = self._steps = self._modules = self._state_before = self._state = self._structure = 0
        self._pause_after: int | None = None
        self._has_updated = False
        self._shared_salt = self._loading = 0

    def install(self, program: Program) -> None:
        self.program = self.wrappers.program = program
        self.values.drawing_on = devices.drawing_on
        self.values.is_in_model = self.recorder.is_in_model = lambda: bool(program.forward_depth)
        program.clock.install()
        self.world.on_rank_read = self._on_rank_read
        self.runs.observe_calls = self._observe_calls
        self.runs.after_backward = self._after_backward
        self.wrappers.on_wrap, self.wrappers.on_call = self._on_wrap, self._on_call
        self.wrappers.on_refusal = self.stop
        stand_ins.listener.note, stand_ins.listener.refuse = self.recorder.note, self.world.refuse
        compiling.listener.call = CompiledCalls(self.wrappers, self.values, self.modes).call
        for part in (self.world, self.assignments, self.wrappers, self.runs, lightning, threads):
            part.install()
        if not program.has_own_steps:
            ModuleCalls(self.wrappers, self.values, self.runs, self._may_replay).install()
        self.strategies.install(program)
        self.strategies.on_forward = self._on_forward
        self.runs.on_unrecorded = self.strategies.on_early_backward
        workers.install()
        leave_busy_functions_untraced()
        self.values.on_left_out = lambda: self.recorder.note(Gap("stand_in", kernels.NOTE))
        kernels.install(self.values.on_left_out)
        self.state.install(program)
        torch_private.skip_truncated_normal(is_hollow)
        torch_private.wrap_optimizer_steps(self._update)
        if not program.has_own_steps:  # A job makes its data up.
            self.training.install(self.calls)
        for caveat in isolation.caveats():
            self.recorder.note(Gap("stand_in", caveat))
        if gone := registry.missing():
            self.world.refuse(
                f"torch {torch.__version__} has no {gone[0].name}, which ddplint needs; "
                "check with an older torch"
            )
        self.modes.enter_context(self.values)
        self.modes.enter_context(self.calls)

    @property
    def operations(self) -> int:
        return self.values.operations

    @property
    def collectives(self) -> int:
        return self.world.backend.recorded

    @property
    def has_hollow_weights(self) -> bool:
        return bool(self.hollow.elements)

    def note(self, gap: Gap) -> None:
        self.recorder.note(gap)

    @property
    def has_trained(self) -> bool:
        return bool(self._steps or self.program.backwards)

    def discount(self, operations: int, samples: int) -> None:
        self.values.operations -= operations
        self._loading += min(operations + samples, MAX_LOADING)

    def trains(self, optimizer: Any) -> bool:
        return bool(self.gradients.keys_in(optimizer))

    def _may_replay(self) -> bool:
        """The results of a gather are followed through every operator."""
        return not self.training.gathers.is_following

    def _observe_calls(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if torch.overrides.has_torch_function((self,)) else self.calls

    def _on_rank_read(self) -> None:
        self.world.depends_on_rank()
        if self.variation.in_step:
            self.variation.decide("rank")

    def _fail_unseen(self, what: str) -> NoReturn:
        self.world.refuse(
            f"this is a fault in ddplint: its hooks did not see {what} on torch {torch.__version__}, "
            "so it gives no verdict"
        )

    def _on_wrap(self, fields: Fields) -> None:
        self.strategies.on_wrap()
        # They were made while another model was wrapped, but not this one.
        for event in self.recorder.events:
            if event["type"] == "change":
                event["parameters"] = [key for key in event["parameters"] if key not in fields["parameters"]]
        self.assignments.forget()

    def trace(self) -> None:
        if sys.gettrace() is None:
            self.tracer.trace_from_now()

    def _on_forward(self, model: nn.Module) -> None:
        if torch.is_grad_enabled():
            self.variation.awaits_update = False
            self.variation.forwards += 1
            self.trace()
            if self._steps == 0:
                self._note_eval_mode(model)

    def _on_call(self, call: Any, wrapper: Any, args: Any, kwargs: Any) -> Any:
        self._on_forward(wrapper.module)
        # The middle of a deep accumulation is left out where nothing will be judged by it, or it is dear.
        is_dear = not wrapper.require_backward_grad_sync and self.values.operations > DEAR_ACCUMULATION
        is_early = self.program.backwards >= 2 and (
            not self._steps or self._pause_after is not None or is_dear
        )
        return self.repeats.forward(call, wrapper, args, kwargs, is_early and not self.program.has_own_steps)

    def _note_eval_mode(self, model: nn.Module) -> None:
        for name, module in model.named_modules():
            is_leaf = next(module.children(), None) is None
            if not module.training and not is_leaf and any(p.requires_grad for p in module.parameters()):
                subject = f"`{name}`" if name else "the model"
                message = (
                    f"{subject} is in eval mode, which hides branches that only training takes, "
                    "such as LayerDrop; call .train() if it should train"
                )
                return self.recorder.note(Gap("eval_mode", message))
        return None

    def _after_backward(self) -> None:
        reductions = [untraced(reducer.take_gradients) for reducer in self.wrappers.reducers]
        self.gradients.flush(after_backward=True)
        for reduce in filter(None, reductions):
            reduce()
        self.state.after_backward()
        if self.program.backwards + 1 == self._pause_after:
            self._pause()
        self.program.after_backward()
        if any(reductions):  # The ranks invent alike again, even if one has run a backward of its own.
            self.hollow.salt = self._shared_salt = history.mix(self._shared_salt, 0)
        else:
            self.hollow.salt = history.mix(self.hollow.salt, 1)
        if self.state.has_straggler:
            self.end_step()

    def _update(self, step: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if step.__module__.startswith("torch.optim") and not isinstance(optimizer, torch.optim.LBFGS):
            step = functools.partial(self.stock_steps.run, step, is_first=not self._steps)
        step = functools.partial(self.state.update, step)
        self.strategies.uses.on_update(optimizer)
        was_updating, self.values.is_updating = self.values.is_updating, True
        try:
            result = self.gradients.update(step, optimizer, *args, **kwargs)
        finally:
            self.values.is_updating = was_updating
        if self.recorder.active:
            self._has_updated |= bool(self.program.backwards)
            self.program.after_update(optimizer)
        return result

    def get_ready(self) -> None:
        """Tell the explorer that the first step can begin, and wait until it asks for it."""
        if self._plan is None:
            if self.world.layout.is_alone:  # It stands for all the ranks, so their constructors have met.
                self.recorder.events[:] = [event for event in self.recorder.events if event["type"] == "gpu"]
            gc.freeze()  # A collection in a fork would touch, and so copy, every page.
            self._state = self._fingerprint((self.program.state(), 0))
            _, self._plan = self._await_step(None)

    def begin_training(self) -> None:
        self.get_ready()
        assert self._plan
        self._begin_step(self._plan)

    def _begin_step(self, plan: Plan) -> None:
        self._plan, self._modules, self._structure = plan, len(sys.modules), self._fingerprint()
        if plan.has_uneven_loops:
            self.program.note_uneven_loops()
        self.program.begin_step(plan.skipped_steps)
        self.program.clock.begin_step()
        if self.program.has_own_steps:
            self.gradients.begin_step()
        self.recorder.begin_step()
        self.state.begin_step()
        self.values.operations = self.tracer.calls = self._loading = 0
        self._follow(plan)
        if self._steps or self.program.has_own_steps:  # Before its first forward, a script only builds.
            self.tracer.trace_from_now()

    def _follow(self, plan: Plan) -> None:
        self._seed = self.program.seed_for(plan.sample)
        self.variation.in_step = False
        self.program.reseed(self._seed)
        self.hollow.salt = self._shared_salt = history.mix(self._steps, plan.sample, self.program.backwards)
        if self.program.backwards:
            self.variation.in_step, self.variation.plan = True, plan
        else:
            self.variation.begin_step(plan)

    def _pause(self) -> None:
        """Alternatives start from here."""
        self._pause_after = None
        self._follow(self._await_step(None)[1])

    def _await_step(self, answer: Any) -> tuple[str, Any]:
        link = self.world.link
        command, argument = link.conclude(answer)
        while command in ("owners", "undo"):
            if command == "undo":
                self._steps, self._state = self._steps - 1, self._state_before
                self.program.undo()
            command, argument = link.next_command() if command == "undo" else link.conclude(self._owners())
        return command, argument

    def end_step(self, error: BaseException | None = None, all_gradients: bool = True) -> None:
        # The other ranks may need this one in a collective before they can end theirs.
        if self.program.has_own_steps or self.world.link.ask("boundary"):
            self._report(Record(error=None if error is None else self.describe(error)))

    def stop(self, error: BaseException | None = None, idle: str = "") -> NoReturn:
        """The program has ended, or cannot go on."""
        self.get_ready()
        if not self.recorder.active:
            self.recorder.begin_step()
        while True:
            self._report(
                Record(error=None if error is None else self.describe(error), idle=idle, is_last=True)
            )

    def describe(self, error: BaseException) -> Error:
        described = errors.describe(
            error, self.program.noun, self.variation.invented_read, self.recorder.buffer_overwrites > 1
        )
        return dataclasses.replace(described, event=described.event or self.strategies.uses.event_for(error))

    def _report(self, record: Record) -> None:
        if self._pause_after is not None:  # This run of the step is shorter than the natural one was.
            self._pause()
        sys.settrace(None)
        self._fill(record)
        if self._steps == 1:
            gc.freeze()
        command, argument = self._await_step(record)
        if command == "advance":
            skipped, self._pause_after = argument
            argument = Plan(skipped_steps=skipped)
        self._begin_step(argument)

    def _fill(self, record: Record) -> None:
        recorder, variation, program, backend = (
            self.recorder,
            self.variation,
            self.program,
            self.world.backend,
        )
        if program.backwards and not self.values.operations:
            self._fail_unseen("any operator of a step")
        self._steps += 1
        variation.in_step = False
        self.strategies.before_report()
        self.gradients.flush()
        self.assignments.flush()
        if record.is_last and not record.error:
            recorder.forget_last_changes()
        record.execution = recorder.end_step() | {"shard_uses": self.strategies.uses.take()}
        if not program.has_own_steps:
            updates = any(
                event["type"] == "update" and event["parameters"] for event in record.execution["events"]
            )
            record.execution["explicit_updates"] = updates or (record.is_last and self._has_updated)
            first = next(iter(self.wrappers.fields.values()), {})
            for fields in self.wrappers.fields.values():
                fields["follows_setting"] = fields.get("setting") == first.get("setting")
        record.parameters, record.wrappers = recorder.parameters.fields, self.wrappers.fields
        record.groups = self.world.describe_groups()
        record.draws, record.decisions, record.arcs = (
            variation.draws,
            self.roles.take() | variation.decisions,
            self.tracer.take_arcs(),
        )
        record.gaps = [*recorder.gaps, *map(_gap_of, registry.missing())]
        record.operations, record.hollow_elements = self.values.operations, self.hollow.elements
        record.overhead = self._loading + self.tracer.calls // CALLS_PER_OPERATION
        record.overhead += len(recorder.parameters.by_tensor) * OPERATIONS_PER_PARAMETER
        record.seed, record.skipped = self._seed, self._plan.skipped_steps if self._plan else 0
        record.is_stalled, backend.is_stalled = backend.is_stalled, False
        record.can_fork = not threads.has_message_queue_threads()
        # Only the newest are looked at: in a fork, touching an object copies its page.
        newest = itertools.islice(reversed(sys.modules.items()), max(len(sys.modules) - self._modules, 0))
        record.imported = [
            name
            for name, module in reversed(list(newest))
            if not is_user_code(getattr(module, "__dict__", {}).get("__file__") or "<>")
        ]
        self.repeats.end_step()
        record.training = self.training.end_step()
        record.progress = program.end_step()
        self._state_before, self._state = (
            self._state,
            self._fingerprint((program.state(), program.clock.lead)),
        )
        record.state = self._state
        record.changed_state = (
            not program.has_own_steps or self._state != self._state_before or bool(variation.own_generators)
        )
        record.can_undo = (
            program.can_undo(variation.own_generators)
            and not program.clock.lead
            and self._structure == self._fingerprint()
        )
        self.state.end_step(record)

    def _fingerprint(self, more: Any = None) -> int:
        """Of what a step leaves to the next."""
        parameters = self.recorder.parameters
        with torch_private.unobserved():
            trainable = [(each.key, each.tensor.requires_grad) for each in parameters.by_tensor.values()]
            buffers = [b.shape for m in parameters.models for b in m.buffers() if not nn.parameter.is_lazy(b)]
        switches = [
            (each.require_backward_grad_sync, each.will_sync_module_buffers()) for each in self.wrappers.built
        ]
        return zlib.crc32(repr((more, trainable, buffers, switches)).encode(errors="replace"))

    def _owners(self) -> dict[str, Owner]:
        parameters = self.recorder.parameters
        return {
            name: Owner(parameters.defined_at.get(id(module), (None, None))[1], _classes(type(module)))
            for model in reversed(parameters.models)
            for name, module in model.named_modules()
        }


def _gap_of(row: registry.Row) -> Gap:
    return Gap(
        "unmodelled", f"this release of the library has no {row.name}, which ddplint replaces: {row.reason}"
    )


def _classes(cls: type) -> list[tuple[str, str]]:
    files = ((getattr(sys.modules.get(base.__module__), "__file__", None), base) for base in cls.__mro__)
    return [(file, base.__name__) for file, base in files if file and not is_machinery(file)]
