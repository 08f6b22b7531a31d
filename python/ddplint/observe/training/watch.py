"""Wires the recording of data and losses into a rank, and hands over what each step has shown."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ddplint.explore.protocol import Fields
from ddplint.explore.training_facts import TrainingFacts
from ddplint.observe.function_mode import CallMode
from ddplint.observe.training.chance import Chance
from ddplint.observe.training.feeds import Feeds
from ddplint.observe.training.gathers import Gathers
from ddplint.observe.training.loss_terms import LossTerms
from ddplint.observe.training.nodes import behind
from ddplint.observe.training.passes import Passes
from ddplint.observe.training.schedules import Schedules
from ddplint.observe.untraced import untraced
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.observe.wrappers import Wrappers
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import unobserved
from ddplint.world.calls import Call

MAX_BACKWARDS = 48
"""So many show how a script feeds and weighs its batches. After them only its loaders are watched."""


class TrainingWatch:
    def __init__(self, wrappers: Wrappers, values: ValueMode) -> None:
        self.wrappers, self.recorder = wrappers, wrappers.recorder
        self.chance = Chance()
        self.passes = Passes(self.chance, values)
        self.feeds = Feeds(self.chance, values.variation)
        self.terms = LossTerms()
        self.gathers = Gathers(wrappers.world, self.recorder.parameters)
        self.schedules = Schedules()
        self._backwards: list[Fields] = []
        self._count = self._depth = 0

    def install(self, calls: CallMode) -> None:
        for part in (self.chance, self.passes, self.schedules):
            part.install()
        calls.on_use = self._on_use
        self.wrappers.world.backend.on_issue = self._on_collective
        torch_private.wrap_engine(self._run_engine)
        registry.wrap(
            "torch.nn.parallel:DistributedDataParallel.forward", self._forward, "its inputs are compared"
        )

    @property
    def _is_watching(self) -> bool:
        return self._count < MAX_BACKWARDS and self.recorder.active

    def _on_use(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        self.chance.note_call(name)
        if self._count < MAX_BACKWARDS and not (
            torch_private.in_functorch_transform() or torch_private.in_fake_mode()
        ):
            self.terms.note_call(name, args, kwargs, result)
            self.gathers.note_call(name, args, kwargs, result)

    def _on_collective(self, call: Call) -> None:
        if self._is_watching and self.wrappers.world.backend.purpose == "job":
            self.gathers.note_collective(call)

    def _forward(self, forward: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (self.recorder.active and torch.is_grad_enabled()):
            return forward(wrapper, *args, **kwargs)
        feed = untraced(self.feeds.begin, (args, kwargs)) if self._is_watching else None
        result = forward(wrapper, *args, **kwargs)
        if feed:
            untraced(self.feeds.end, feed, result)
        return result

    def _run_engine(self, run: Callable[[], Any], roots: Any, _: Any, accumulates: bool, __: bool) -> Any:
        if self._depth or not accumulates or not self.recorder.active:
            return run()
        # A step can end inside the run, so all that can be told before it is told now.
        if self._is_watching:
            untraced(self._begin_backward, [root for root in roots if isinstance(root, torch.Tensor)])
        else:
            self.passes.note_backward([], len(self.wrappers.fields))
        self._depth += 1
        try:
            return run()
        finally:
            self._depth -= 1
            self._count += 1

    def _begin_backward(self, roots: list[torch.Tensor]) -> None:
        with unobserved():
            nodes = [root.grad_fn for root in roots if root.grad_fn is not None]
            reached = behind(nodes)
            fields, digests = self.feeds.take(roots, reached)
            terms = self.terms.read(nodes)
            gathers = self.gathers.begin_backward(reached, terms.scales)
            gathers += self.gathers.reduced_in_place(terms.means)
        self.passes.note_backward(digests, len(self.wrappers.fields))
        self._backwards.append({**fields, "divisors": terms.divisors, "gathers": gathers})

    def end_step(self) -> TrainingFacts:
        self.gathers.end_step()
        self.terms.end_step()
        self.feeds.end_step()
        backwards, self._backwards = self._backwards, []
        run = {"optimizers": sorted(self.schedules.optimizers), "seeded_at": self.chance.seeded_at}
        return TrainingFacts(self.passes.take(), backwards, self.schedules.describe(), run)
