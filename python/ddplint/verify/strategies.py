"""Follows a real rank that trains without DDP: finds its models, and names what its collectives carry."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from ddplint.observe.parameters import Parameters
from ddplint.observe.sharding import portions
from ddplint.observe.sharding.cargo import Cargo
from ddplint.observe.values import operators, taint
from ddplint.observe.values.call import Call
from ddplint.patches.torch_private import DispatchMode, no_function_mode
from ddplint.programs.models import BY_HAND, Model, Models
from ddplint.programs.program import Program


class _FollowGradients(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(map(taint.wraps_tensors, types)):
            return NotImplemented
        with no_function_mode():
            result, op = func(*args, **(kwargs or {})), operators.describe(func)
            if op.namespace == "aten" and not op.is_view:
                fresh = taint.tensors_in([result]) if op.returns_fresh else []
                for index, arguments in enumerate(op.by_position(args, kwargs or {})):
                    call = Call(func, op, *arguments)
                    if any(facts.portions for facts in call.known):
                        portions.spread(call, fresh[index : index + 1] if op.is_foreach else fresh)
            return result


class Strategies:
    def __init__(self, strategy: str) -> None:
        """`strategy` is the one that capture found."""
        self.strategy = strategy
        self.models = Models()
        self.cargo = Cargo(Parameters())

    def install(self, program: Program) -> None:
        self.models.program, self.models.on_model = program, self._add
        if self.strategy != "ddp":
            self.models.install()
            self.cargo.install()

    def following(self) -> contextlib.AbstractContextManager[Any]:
        """To be held around all steps."""
        is_needed = self.strategy == BY_HAND or self.strategy.startswith("zero")
        return _FollowGradients() if is_needed else contextlib.nullcontext()

    def on_joined(self) -> None:
        if self.strategy == BY_HAND:
            self.models.watch()

    def _add(self, model: Model) -> None:
        self.cargo.take(model)
        for parameter in model.module.parameters() if self.cargo.follows_gradients else ():
            if parameter.requires_grad:
                parameter.register_hook(functools.partial(self.cargo.label, parameter=parameter))
        self.models.program.on_wrap(model.module)
