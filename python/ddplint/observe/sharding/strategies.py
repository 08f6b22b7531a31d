"""Records a job that trains without DDP: under FSDP or DeepSpeed, or with a reduction of its own.

The library's own code runs, so all that the engine needs is in the collectives that it issues. A
script is taken to reduce by hand once it runs a backward with no wrapper. It is then started anew,
so that its first step is seen whole.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import nn

from ddplint.explore.protocol import Fields, Restart, WrapperKey
from ddplint.observe import outputs
from ddplint.observe.sharding.shard_uses import ShardUses
from ddplint.observe.values import taint
from ddplint.observe.wrappers import Wrappers
from ddplint.patches import registry
from ddplint.patches.torch_private import unobserved
from ddplint.programs.models import BY_HAND, Model, Models, Sharding
from ddplint.programs.program import Program
from ddplint.world.devices import devices


class Strategies:
    def __init__(self, wrappers: Wrappers) -> None:
        self.wrappers, self.world, self.recorder = wrappers, wrappers.world, wrappers.recorder
        self.models = Models()
        self.cargo = self.world.backend.cargo = wrappers.gradients.cargo
        self.uses = ShardUses(self.cargo)
        self.on_forward: Callable[[nn.Module], None] = lambda model: None
        self._fields: dict[int, Fields] = {}
        """Of each model's entry among the wrappers, by its id."""

    def install(self, program: Program) -> None:
        models = self.models
        models.program = self.program = program
        models.before_sharding, models.on_model, models.on_call = (
            self._before_sharding,
            self._add,
            self._on_call,
        )
        for part in (models, self.cargo, self.uses):
            part.install()
        for module in ("torch.distributed", "torch.distributed.distributed_c10d"):
            registry.wrap(f"{module}:init_process_group", self._join, "training by hand begins here")

    def _join(self, join: Any, *args: Any, **kwargs: Any) -> None:
        join(*args, **kwargs)
        if self.world.layout.by_hand:
            self.models.watch()

    def on_early_backward(self) -> None:
        """One that no step has recorded."""
        may_train = not (self.program.is_training or self.program.has_own_steps) and dist.is_initialized()
        if may_train and self.world.layout.by_hand is None and self.world.link.is_ours:
            self.world.restart(Restart(by_hand=True))

    def on_wrap(self) -> None:
        """That backward was only a trial before the model was wrapped."""
        if self.world.rank is not None and self.world.layout.by_hand:
            self.world.restart(Restart(by_hand=False))

    def _before_sharding(self, module: nn.Module) -> None:
        self.world.depends_on_rank()
        self.on_wrap()
        self.uses.before_sharding(module)

    def _add(self, model: Model) -> None:
        fields = self._entry(id(model.module), model.sharding)
        fields["parameters"] = self.cargo.take(model)
        self.program.on_wrap(model.module)

    def _entry(self, identity: int, sharding: Sharding) -> Fields:
        if identity not in self._fields:
            fields = {"setting": "default", "parameters": [], "ignored": [], "shapes": [], "first_values": {}}
            self._fields[identity] = self.wrappers.fields[WrapperKey(len(self.wrappers.fields), "")] = fields
        self._fields[identity].update(vars(sharding))
        return self._fields[identity]

    def _on_call(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        if not self.recorder.active:
            return
        self.on_forward(module)
        with unobserved():
            found = (each.tensor for each in outputs.find((args, kwargs)))
            inputs = [tensor for tensor in found if not isinstance(tensor, nn.Parameter)]
            if any(fields["strategy"].startswith("fsdp") for fields in self._fields.values()):
                devices.forget(inputs)  # FSDP moves them.
            for tensor in inputs:
                if not taint.is_fixed(tensor):
                    taint.add(tensor, taint.DATA | taint.LOCAL)

    def before_report(self) -> None:
        if self.program.has_own_steps:
            self.uses.on_last_backward()
        # The graph needs a wrapper, also where no module was called.
        if self.models.is_watching and not self._fields:
            self.models.find()
            if not self.wrappers.fields:
                self._entry(0, Sharding(BY_HAND))
