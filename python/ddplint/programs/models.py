"""Finds the models of a program that trains without DDP, and hears when one of them is called.

No one call hands over such a model: `fully_shard` is applied from the leaves up, and a reduction that
is written by hand names no model at all. So the models are the outermost modules that exist when a
forward begins. They are taken in the order of their making, which is the same on every rank.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ddplint.observe.sites import Stack, here, packages_on_stack
from ddplint.observe.untraced import untraced
from ddplint.patches import registry, torch_private
from ddplint.patches.fsdp import FSDP1, FSDP2_STATE
from ddplint.patches.torch_private import own_modules, unobserved
from ddplint.patches.zero import ENGINE
from ddplint.programs.program import Program

BY_HAND = "by_hand"
_PROXY_ATTRIBUTES = {"_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod", "_forward_module"}
"""They are no part of the names that the user knows."""


@dataclass(frozen=True)
class Sharding:
    """A library's taking of a module. `Strategy` in analyzer/graph/sharding.h lists the strategies."""

    strategy: str = BY_HAND
    stack: Stack = field(default_factory=Stack)
    built_by: tuple[str, ...] = ()


@dataclass
class Model:
    module: nn.Module
    sharding: Sharding

    def modules(self) -> Iterator[tuple[str, nn.Module]]:
        """Each with the prefix of its parameters' names."""
        for name, module in self.module.named_modules():
            parts = (part for part in name.split(".") if part and part not in _PROXY_ATTRIBUTES)
            yield "".join(f"{part}." for part in parts), module


class Models:
    program: Program

    def __init__(self) -> None:
        self.before_sharding: Callable[[nn.Module], None] = lambda module: None
        self.on_model: Callable[[Model], None] = lambda model: None
        """A model is told again whenever a module has been made or sharded."""
        self.on_call: Callable[[nn.Module, Any, Any], None] = lambda module, args, kwargs: None
        self.is_watching = False
        self._alive: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._shardings: dict[int, tuple[nn.Module, Sharding]] = {}
        """By the module's id, the latest last. The module is held so that its id is not reused."""
        self._engines: set[int] = set()
        self._told: dict[int, nn.Module] = {}
        """All the modules of the models. Calling any other, such as a loss, begins no forward."""
        self._depth = 0

    def install(self) -> None:
        for method in ("__init__", "__setstate__"):
            registry.wrap(f"torch.nn:Module.{method}", self._note_module, "any module may be a model")
        reason = "training without DDP begins here"
        registry.wrap(f"{FSDP2_STATE}.init", self._fully_shard, reason)
        registry.wrap(f"{FSDP1}.__init__", self._wrap_in_fsdp, reason)
        registry.wrap(f"{ENGINE}.__init__", self._make_engine, reason)

    def watch(self) -> None:
        """From now on the program trains."""
        if not self.is_watching:
            self.is_watching = True
            registry.wrap("torch.nn:Module._call_impl", self._call, "no wrapper says when a forward begins")
        self.program.start()

    def is_sharded(self, model: nn.Module) -> bool:
        return any(id(module) in self._shardings for module in model.modules())

    def _note_module(self, original: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        self._alive[id(module)] = module
        self._told.clear()  # It may become a part of a model.

    def _fully_shard(self, initialize: Any, state: Any, modules: Any, *args: Any, **kwargs: Any) -> None:
        for module in modules:
            self.before_sharding(module)
            self._note_sharding(module, "fsdp2")
        initialize(state, modules, *args, **kwargs)

    def _wrap_in_fsdp(self, construct: Any, wrapper: Any, /, module: Any, *args: Any, **kwargs: Any) -> None:
        self.before_sharding(module)
        construct(wrapper, module, *args, **kwargs)
        self._note_sharding(wrapper, "fsdp1")

    def _make_engine(
        self, construct: Any, engine: Any, /, args: Any, model: Any, *rest: Any, **kwargs: Any
    ) -> None:
        self.before_sharding(model)
        construct(engine, args, model, *rest, **kwargs)
        self._engines.add(id(engine))
        self._note_sharding(model, f"zero{int(engine.zero_optimization_stage())}")

    def _note_sharding(self, module: nn.Module, strategy: str) -> None:
        self._shardings[id(module)] = module, Sharding(strategy, here(), tuple(packages_on_stack()))
        self._told.clear()
        self.watch()

    def _call(self, call: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # A checkpoint calls modules again during the backward.
        if self._depth or torch_private.current_node() is not None:
            return call(module, *args, **kwargs)
        if not self._told:
            untraced(self.find)
        if id(module) not in self._told:
            return call(module, *args, **kwargs)
        if torch.is_grad_enabled():
            self.program.before_forward()
        self.on_call(module, args, kwargs)
        self._depth = 1
        self.program.forward_depth += 1
        try:
            return call(module, *args, **kwargs)
        finally:
            self._depth = 0
            self.program.forward_depth -= 1

    def find(self) -> None:
        """Tell of all the models, the sharded ones first."""
        with unobserved():
            models = [model for root in self._roots() if (model := self._model_of(root))]
            for model in sorted(models, key=lambda each: each.sharding.strategy == BY_HAND):
                self._told.update({id(module): module for module in model.module.modules()})
                self.on_model(model)

    def _roots(self) -> list[nn.Module]:
        alive = [module for key, module in list(self._alive.items()) if key not in self._engines]
        inner = {id(child) for module in alive for child in own_modules(module).values()}
        return [module for module in alive if id(module) not in inner]

    def _model_of(self, root: nn.Module) -> Model | None:
        inside = {id(module): module for module in root.modules()}
        if shardings := [sharding for key, (_, sharding) in self._shardings.items() if key in inside]:
            return Model(root, shardings[-1])
        is_wrapped = any(isinstance(module, DistributedDataParallel) for module in inside.values())
        trains = any(parameter.requires_grad for parameter in root.parameters())
        return Model(root, Sharding()) if trains and not is_wrapped else None
