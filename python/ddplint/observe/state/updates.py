"""Watches what goes into an optimizer's step, so that the engine can say why its result differs by rank."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ddplint.observe.parameters import Parameters
from ddplint.observe.sites import Frame, Stack, here
from ddplint.observe.state.pieces import NOWHERE, Piece
from ddplint.observe.state.replicas import Replicas
from ddplint.observe.untraced import untraced
from ddplint.observe.values import history, taint
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import unobserved

METRIC_DIGITS = 5
"""Ranks that sum the same validation losses in another order agree on so many."""


class _Metric(NamedTuple):
    digest: int
    stack: Stack


class _Group(dict[str, Any]):
    """A parameter group that knows the line which last changed a setting."""

    changed_at = NOWHERE
    metric: _Metric | None = None
    """Of a ReduceLROnPlateau that has stepped since the last update."""
    is_rate_assigned = False
    """Since the last update, and since that scheduler's step."""

    def __setitem__(self, name: str, value: Any) -> None:
        if name != "params" and digest_of(value) != digest_of(self.get(name)):
            self.changed_at = here()
        self.is_rate_assigned |= name == "lr"
        super().__setitem__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass
class _Inputs:
    settings: Piece
    moments: Piece
    metric: Piece
    shards: Piece
    """The parts of one model, which must all get the same updates."""
    loaded_at: Stack = NOWHERE
    """Where its state was loaded, if that was since its last update."""


class Updates:
    def __init__(self, replicas: Replicas, parameters: Parameters) -> None:
        self.replicas, self.parameters = replicas, parameters
        self._inputs: weakref.WeakKeyDictionary[Any, _Inputs] = weakref.WeakKeyDictionary()
        self._gradients = replicas.pieces.new("gradients", "gradients", NOWHERE)
        self._gradient_writes: dict[Frame, tuple[int, Stack]] = {}
        """For each line that has written gradients since they were reduced, the first that it left."""

    def install(self) -> None:
        reason = "the ranks' optimizers are compared"
        registry.wrap("torch.optim:Optimizer.add_param_group", self._add_group, reason)
        registry.wrap("torch.optim:Optimizer.load_state_dict", self._load, reason)
        registry.wrap("torch.optim.lr_scheduler:ReduceLROnPlateau.step", _follow_metric, reason)

    def _inputs_of(self, optimizer: Any) -> _Inputs:
        if optimizer not in self._inputs:
            name, stack, new = type(optimizer).__name__, here(), self.replicas.pieces.new
            self._inputs[optimizer] = _Inputs(
                new("settings", f"{name}.param_groups", stack),
                new("moments", f"{name}.state", stack),
                new("metric", f"the metric of {name}", stack),
                new("weight", shards_of(optimizer), stack),
            )
        return self._inputs[optimizer]

    def _add_group(self, add: Any, optimizer: Any, param_group: Any) -> None:
        add(optimizer, param_group)
        self._inputs_of(optimizer)
        _watch_groups(optimizer)
        self.replicas.note_trained(optimizer.param_groups[-1]["params"], here())

    def _load(self, load: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = load(optimizer, *args, **kwargs)
        stack = self._inputs_of(optimizer).loaded_at = here()
        for group in _watch_groups(optimizer):
            group.changed_at, group.is_rate_assigned = stack, True
        return result

    def note_reduction(self) -> None:
        self._gradient_writes = {}

    def note_gradient_write(self, gradient: torch.Tensor, facts: taint.Facts) -> None:
        if self.replicas.is_updating or torch_private.current_node() is not None:
            return
        if (site := here(1).site) not in self._gradient_writes:
            with unobserved():
                self._gradient_writes[site] = history.look_up(gradient, facts), here()

    def run(self, step: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        replicas = self.replicas
        closure: Any = kwargs.get("closure", args[0] if args else None)
        updated: list[torch.Tensor] = []

        def observed() -> Any:
            replicas.is_updating = was_updating  # Lightning runs the whole forward in here.
            loss = closure()
            updated[:] = untraced(self._take_in, optimizer)
            replicas.is_updating = True
            return loss

        if not callable(closure):
            updated[:] = untraced(self._take_in, optimizer)
        elif args:
            args = (observed, *args[1:])
        else:
            kwargs["closure"] = observed
        was_updating, replicas.is_updating = replicas.is_updating, True
        try:
            result = step(optimizer, *args, **kwargs)
        finally:
            replicas.is_updating = was_updating
        untraced(replicas.note_update, updated, here())
        return result

    def _take_in(self, optimizer: Any) -> list[torch.Tensor]:
        """Returns the tensors that the step is about to update."""
        inputs, add, groups = self._inputs_of(optimizer), self.replicas.add, _watch_groups(optimizer)
        is_sharded = self.parameters.has_shards  # DeepSpeed gives the optimizer copies of them.
        with unobserved():
            updated = [tensor for tensor in tensors_of(optimizer) if tensor.grad is not None]
            settings = settings_of(optimizer, *groups)
            # The weights show whether the ranks differ. One moment is enough to tell why.
            moments = digest_of(optimizer.state.get(updated[0])) if updated and not is_sharded else 0
        changed_at = next((group.changed_at for group in groups if group.changed_at.frames), NOWHERE)
        add(inputs.settings, "updated", settings, changed_at)
        if is_sharded:
            self.replicas.begin_tally(inputs.shards)
            self.replicas.tally(inputs.shards, "updated", [settings], here())
        add(inputs.moments, "updated", moments, inputs.loaded_at)
        for digest, stack in self._gradient_writes.values():
            add(self._gradients, "written", digest, stack)
        for group in groups[:1]:
            moment = "replaced" if group.is_rate_assigned else "end"
            add(inputs.metric, moment, *(group.metric or _Metric(0, NOWHERE)))  # type: ignore[arg-type]
        inputs.loaded_at = NOWHERE
        for group in groups:
            vars(group).clear()
        return updated


def shards_of(optimizer: Any) -> str:
    return f"the shards of {type(optimizer).__name__}"


def digest_of(value: Any) -> int:
    """Of the numbers and tensors in it. Names and objects could differ by rank, and decide nothing."""
    if isinstance(value, torch.Tensor):
        return history.digest(value)
    if isinstance(value, (int, float)):
        return history.of_constant(value)
    if isinstance(value, dict):
        return history.mix(*sorted(map(digest_of, value.values())))
    return history.mix(*map(digest_of, value)) if isinstance(value, (list, tuple)) else 0


def settings_of(optimizer: Any, *groups: dict[str, Any]) -> int:
    return digest_of([[group.get(name) for name in optimizer.defaults] for group in groups])


def tensors_of(optimizer: Any) -> list[torch.Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _watch_groups(optimizer: Any) -> list[_Group]:
    groups = optimizer.param_groups
    groups[:] = (_Group(group) if type(group) is dict else group for group in groups)
    return [group for group in groups if isinstance(group, _Group)]


def _follow_metric(step: Any, scheduler: Any, metrics: Any, *args: Any, **kwargs: Any) -> None:
    groups = _watch_groups(scheduler.optimizer)
    rates = [digest_of(group["lr"]) for group in groups]
    step(scheduler, metrics, *args, **kwargs)
    with unobserved():
        stack = (taint.facts(metrics).made_at if torch.is_tensor(metrics) else None) or here()
        metric = _Metric(history.of_text(f"{float(metrics):.{METRIC_DIGITS}g}"), stack)
    for group, rate in zip(groups, rates, strict=True):
        group.metric, group.is_rate_assigned = metric, False
        if digest_of(group["lr"]) != rate:
            group.changed_at = stack
