"""Runs each call of a module that has parts, or replays it.

A call is replayed if an earlier one was plain, had arguments of the same form, changed none of its
surroundings, and these are still the same. Its code could then only take the same path again.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from ddplint.explore.protocol import Restart
from ddplint.observe.autograd_runs import AutogradRuns
from ddplint.observe.branches import Entered, Trace
from ddplint.observe.replay import arguments
from ddplint.observe.replay.checkpoints import Checkpoints
from ddplint.observe.replay.journal import Journal
from ddplint.observe.replay.summary import Summary, Unfit, summarize
from ddplint.observe.replay.surroundings import Opaque, Surroundings
from ddplint.observe.sites import here
from ddplint.observe.untraced import untraced
from ddplint.observe.values import history, taint
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.observe.wrappers import Wrappers
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import unobserved
from ddplint.world.devices import devices

MIN_OPERATIONS = 8
"""A shorter call costs less than its summary."""
MAX_SURROUNDINGS = 6
"""Of one module, as for training and evaluation. One that goes through more is left to its parts."""
MAX_CALLS = 32
"""That are kept for each."""
_GENERATORS = torch.default_generator, devices.generator


class _Played(NamedTuple):
    summary: Summary
    trace: Trace
    operations: int
    generators: list[torch.Generator]
    """Those that it draws from."""


class _Way(NamedTuple):
    """How a call went whose results came from a summary."""

    played: _Played
    has_run: bool


@dataclass
class _Past:
    """Of one module."""

    module: nn.Module
    was_plain: bool
    attempts: int = 0
    calls: dict[Surroundings, dict[Any, _Played]] = field(default_factory=dict)


@dataclass
class _Open:
    """A call that is really run."""

    past: _Past
    given: arguments.Arguments
    key: Any
    surroundings: Surroundings | None
    journal: Journal
    outer: Journal | None
    signs: tuple[int, ...]
    draws: int
    operations: int
    first_node: int
    generator_states: list[torch.Tensor]
    hooks_entered: int
    played: _Played | None = None


class ModuleCalls:
    def __init__(
        self, wrappers: Wrappers, values: ValueMode, runs: AutogradRuns, is_allowed: Callable[[], bool]
    ) -> None:
        self.values, self.runs, self.world = values, runs, wrappers.world
        self.recorder, self.tracer = wrappers.recorder, wrappers.tracer
        self.is_allowed = is_allowed
        self._pasts: dict[int, _Past] = {}
        self._entered: dict[type, Entered] = defaultdict(dict)
        """The code that the plain calls of each class have run."""
        self._serials = itertools.count(1)
        self._learners = 0
        self._checkpoints = Checkpoints()

    def install(self) -> None:
        registry.wrap("torch.nn:Module._call_impl", self._call, "a call that could only repeat is replayed")
        self._checkpoints.install()

    def _call(self, call: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not torch_private.own_modules(module):
            return call(module, *args, **kwargs)
        compute = functools.partial(call, module, *args, **kwargs)
        if (run := self._checkpoints.run) is None:
            return self._go(module, compute, args, kwargs)[0]
        turn = run.turn_of(module)
        if not run.is_second:
            result, run.ways[turn] = self._go(module, compute, args, kwargs)
            return result
        way = run.ways.get(turn)
        return self._go_again(way, compute, args, kwargs) if way else compute()

    def _go(self, module: nn.Module, compute: Any, args: Any, kwargs: Any) -> tuple[Any, _Way | None]:
        opened = untraced(self._begin, module, args, kwargs) if self._applies() else None
        if opened is None:
            return compute(), None
        if not isinstance(opened, _Open):
            return opened
        result = None
        try:
            result = compute()
        except BaseException:
            opened.journal.is_plain = False
            raise
        finally:
            untraced(self._end, opened, result, args, kwargs)
        return result, opened.played and _Way(opened.played, has_run=True)

    def _go_again(self, way: _Way, compute: Any, args: Any, kwargs: Any) -> Any:
        """As it went in the checkpoint's first run, down to its values and its draws."""
        with unobserved():
            given = arguments.split(args, kwargs)
            if given and not way.has_run:
                return untraced(self._replay, way.played, given.tensors)
            states = _generator_states()
        result = compute()
        if given:
            with unobserved():
                self._stamp(way.played.summary, result, given.tensors, states)
        return result

    def _stamp(
        self, summary: Summary, result: Any, inputs: list[torch.Tensor], states: list[torch.Tensor]
    ) -> list[torch.Generator]:
        """Returns the generators that have moved from these states."""
        moved = _set_back(states)
        summary.stamp(result, _cause(summary, inputs, moved)[0], self.values.hollow)
        return moved

    def _applies(self) -> bool:
        if not self.values.hollow.elements:
            return False
        is_watched = self.recorder.active and self.values.variation.in_step and self.tracer.is_tracing()
        if not is_watched or self._checkpoints.has_other_hooks or self.runs.has_created_graph:
            return False
        # A reentrant checkpoint runs its function again from a node of its own.
        node = torch_private.current_node()
        is_in_hook = node is not None and not isinstance(node, torch_private.CustomFunctionNode)
        is_special = is_in_hook or torch_private.in_functorch_transform()
        return not is_special and self.world.layout.replays and self.is_allowed()

    def _key(self, given: arguments.Arguments) -> Any:
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()
        casts = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        inside = map(bool, (self.recorder.forward_depth, self.runs.function, self._checkpoints.run))
        return given.form, modes, casts, *inside, here()

    def _signs(self) -> tuple[int, ...]:
        """Whatever moves one of these is more than a summary can hold."""
        recorder = self.recorder
        return (
            recorder.steps, len(recorder.events), len(recorder.zeroing), len(recorder.segments),
            self.runs.count, self.values.variation.decided, len(sys.modules),
        )  # fmt: skip

    def _begin(self, module: nn.Module, args: Any, kwargs: Any) -> _Open | tuple[Any, _Way] | None:
        """A call to run and learn from, or else the result of a replay."""
        with unobserved():
            if (given := arguments.split(args, kwargs)) is None:
                return None
            if (past := self._pasts.get(id(module))) is None:
                past = self._pasts[id(module)] = _Past(module, type(module) in self._entered)
            key = self._key(given)
            surroundings = next((each for each in reversed(past.calls) if each.is_unchanged()), None)
            if surroundings and (played := past.calls[surroundings].get(key)):
                return self._replay(played, given.tensors), _Way(played, has_run=False)
            if not surroundings or not self._entered[type(module)].keys() <= surroundings.codes:
                surroundings = self._survey(past)
            states = _generator_states()
        values, journal = self.values, Journal(next(self._serials))
        opened = _Open(
            past, given, key, surroundings, journal, values.journal, self._signs(), values.variation.drawn,
            values.operations, torch_private.next_sequence_number(), states, self._checkpoints.entered,
        )  # fmt: skip
        values.journal = self.recorder.journal = journal
        self._learners += surroundings is not None
        self.tracer.begin_part()
        return opened

    def _survey(self, past: _Past) -> Surroundings | None:
        """Only of a module that looks promising, and only if no call around it stands to cover it."""
        if not past.was_plain or self._learners or past.attempts >= MAX_SURROUNDINGS:
            return None
        past.attempts += 1
        try:
            return Surroundings(past.module, self._entered[type(past.module)])
        except Opaque:
            past.attempts = MAX_SURROUNDINGS
            return None

    def _end(self, opened: _Open, result: Any, args: Any, kwargs: Any) -> None:
        journal, past, values = opened.journal, opened.past, self.values
        trace = self.tracer.end_part()
        values.journal = self.recorder.journal = opened.outer
        self._learners -= opened.surroundings is not None
        journal.is_plain &= self._signs() == opened.signs
        journal.is_plain &= values.variation.drawn - opened.draws == journal.logged_draws
        past.was_plain = False
        if journal.is_plain and journal.size >= MIN_OPERATIONS:
            with unobserved(), contextlib.suppress(Unfit):
                # Asking what a checkpoint has saved would make it run again.
                is_hooked = self._checkpoints.run or self._checkpoints.entered != opened.hooks_entered
                inputs, lists_saved = opened.given.tensors, bool(opened.surroundings and not is_hooked)
                summary = summarize(past.module, inputs, result, journal, opened.first_node, lists_saved)
                moved = self._stamp(summary, result, inputs, opened.generator_states)
                journal.program = [summary.program]
                past.was_plain = True
                self._entered[type(past.module)].update(trace.entered)
                opened.played = _Played(summary, trace, values.operations - opened.operations, moved)
                self._keep(opened, opened.played, arguments.split(args, kwargs))
        if opened.outer:
            opened.outer.absorb(journal)

    def _keep(self, opened: _Open, played: _Played, given: arguments.Arguments | None) -> None:
        surroundings, before = opened.surroundings, opened.given
        if not surroundings or not given or not played.trace.entered.keys() <= surroundings.codes:
            return
        are_same = list(map(id, given.tensors)) == list(map(id, before.tensors)) and given.form == before.form
        if are_same and surroundings.is_unchanged():
            calls = opened.past.calls.setdefault(surroundings, {})
            if len(calls) < MAX_CALLS:
                calls[opened.key] = played

    def _replay(self, played: _Played, inputs: list[torch.Tensor]) -> Any:
        summary, recorder, outer = played.summary, self.recorder, self.values.journal
        cause, read = _cause(summary, inputs, played.generators)
        bits, origins = taint.INVENTED | taint.LOCAL * bool(played.generators), 0
        for facts in read:
            bits, origins = bits | facts.bits, origins | facts.origins

        def mark(facts: taint.Facts) -> None:
            facts.bits, facts.origins, facts.born_in = bits, origins, outer.serial if outer else 0

        for use in summary.uses:
            recorder.read(*use)
        if self.runs.function and not torch.is_grad_enabled():
            live = (tensor for tensor in summary.tensors_read(inputs) if tensor.requires_grad)
            self.runs.function.used.update(dict.fromkeys(recorder.nodes_of(live)))
        for cut in summary.cuts:
            recorder.cut(*cut)
        self.tracer.repeat(played.trace)
        self.values.operations += played.operations  # The explorer's budgets must not depend on a replay.
        if outer:
            inner = Journal(outer.serial)
            inner.reads, inner.writes = read, dict.fromkeys(map(taint.facts, summary.statistics))
            inner.program, inner.size, inner.has_drawn = (
                [summary.program],
                MIN_OPERATIONS,
                bool(played.generators),
            )
            outer.absorb(inner)
        backward = functools.partial(untraced, self._invent_gradients, cause, bits)
        return summary.play(inputs, cause, self.values.hollow, mark, backward)

    def _invent_gradients(self, cause: int, bits: int, gradient: Any, sources: Any) -> list[torch.Tensor]:
        if torch.is_grad_enabled():  # Only the real operators know what a gradient's own gradient reaches.
            self.world.restart(Restart(replays=False))
        with unobserved():
            cause, bits = history.mix(cause, history.digest(gradient)), bits | taint.of(gradient)
            gradients = [self.values.hollow.invented_like(source, cause) for source in sources]
            for each in gradients:
                taint.add(each, bits)
        return gradients


def _generator_states() -> list[torch.Tensor]:
    return [generator.get_state() for generator in _GENERATORS]


def _set_back(states: list[torch.Tensor]) -> list[torch.Generator]:
    """Returns the generators that had moved."""
    pairs = zip(_GENERATORS, states, strict=True)
    return [each.set_state(state) for each, state in pairs if not torch.equal(each.get_state(), state)]


def _cause(
    summary: Summary, inputs: list[torch.Tensor], generators: list[torch.Generator]
) -> tuple[int, dict[taint.Facts, torch.Tensor]]:
    """A digest of all that the result follows from, and the tensors among that. It draws one number each."""
    tensors = summary.tensors_read(inputs)
    known = list(map(taint.facts, tensors))
    number = torch.empty((), dtype=torch.int64, device="cpu")
    drawn = (int(number.random_(generator=generator)) for generator in generators)
    cause = history.mix(summary.program, *drawn, *map(history.look_up, tensors, known))
    return cause, dict(zip(known, tensors, strict=True))
