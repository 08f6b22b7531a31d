"""Wires together all that records the ranks' state: see `replicas.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ddplint.explore.protocol import Record
from ddplint.observe.function_mode import CallMode
from ddplint.observe.sharding.shard_copies import ShardCopies
from ddplint.observe.state.loss_scales import LossScales
from ddplint.observe.state.replicas import Replicas
from ddplint.observe.state.updates import Updates
from ddplint.observe.untraced import untraced
from ddplint.observe.values import taint
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.observe.wrappers import Wrappers
from ddplint.programs.program import Program

MAX_LAG = 3
"""A script's step ends with an update. A rank that is so many behind is not waited for any longer."""


class TrainedState:
    program: Program

    def __init__(self, wrappers: Wrappers, values: ValueMode, calls: CallMode) -> None:
        self.wrappers, self.world, self.variation = wrappers, wrappers.world, values.variation
        self.replicas = replicas = Replicas(wrappers.recorder.parameters.is_shard)
        self.updates, self.scales = Updates(replicas, wrappers.recorder.parameters), LossScales(replicas)
        self.shard_copies = ShardCopies(wrappers, replicas)
        values.on_shard_write = self.shard_copies.note_write
        wrappers.gradients.cargo.on_copy = self.shard_copies.note
        values.on_state_write, values.on_gradient_write = (
            replicas.note_write,
            self.updates.note_gradient_write,
        )
        calls.on_new_storage, calls.runs.on_roots = replicas.note_new_storage, replicas.note_backward
        wrappers.on_adoption, self.world.backend.on_delivery = replicas.note_wrap, self._on_delivery

    def install(self, program: Program) -> None:
        self.program = program
        self.replicas.is_in_training_loop = program.is_in_training_loop
        for part in (self.replicas.pieces, self.updates, self.scales):
            part.install()

    def _on_delivery(self, received: list[torch.Tensor], group: str, is_ddps_own: bool) -> None:
        if any(taint.facts(tensor).is_gradient for tensor in received):
            self.updates.note_reduction()
        self.shard_copies.note_delivery(received)
        untraced(self.replicas.note_collective, received, group, is_ddps_own)

    def begin_step(self) -> None:
        self.wrappers.updates = self.wrappers.lag = 0
        untraced(self.replicas.begin_step)

    def after_backward(self) -> None:
        self.variation.awaits_update = True
        self.updates.note_reduction()

    @property
    def has_straggler(self) -> bool:
        """All the ranks of a reduction find the same, and so can end the step there."""
        return self.wrappers.lag >= MAX_LAG and not self.program.has_own_steps

    def update(self, step: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        is_outermost = not self.replicas.is_updating
        result = self.updates.run(step, optimizer, *args, **kwargs)
        self.variation.awaits_update = False
        self.wrappers.updates += is_outermost and bool(self.wrappers.gradients.keys_in(optimizer))
        return result

    def end_step(self, record: Record) -> None:
        program, replicas = self.program, self.replicas
        has_trained = program.has_own_steps or (program.backwards > 0 and not self.wrappers.is_shadowing)
        self.variation.awaits_update = False
        self.scales.end_step(has_trained and not record.is_last)
        is_closing = record.is_last and not (record.error or record.is_stalled)
        record.trail = replicas.end_step(has_trained and not record.is_last, is_closing)
        if not self.world.layout.is_alone:
            # A step that may have parted the ranks must leave nothing to the next trial.
            record.changed_state |= replicas.has_changed
            record.can_undo &= not replicas.has_changed
        elif replicas.has_local_change or (replicas.has_changed and _has_read_local_values(record)):
            self.world.depends_on_rank()


def _has_read_local_values(record: Record) -> bool:
    """Python can carry them into the state where no operator shows it."""
    has_drawn = any(draw.escapes for draw in record.draws.values())
    return has_drawn or any(decision.source == "data" for decision in record.decisions.values())
