"""Tells whether a call is inside a non-reentrant checkpoint, and which call of the first run it repeats.

The second run must save the same tensors as the first, so it has to go the same way in each call.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ddplint.patches import registry, torch_private

Turn = tuple[int, int]
"""A module's id, and how often the run has called it."""


@dataclass
class Run:
    """Of one checkpoint's function."""

    ways: dict[Turn, Any]
    """What the first run did in its calls. Both runs share it."""
    is_second: bool
    _calls: Counter[int] = field(default_factory=Counter)

    def turn_of(self, module: nn.Module) -> Turn:
        self._calls[id(module)] += 1
        return id(module), self._calls[id(module)]


class Checkpoints:
    def __init__(self) -> None:
        self.entered = 0
        """How often any hooks on saved tensors have been set."""
        self._open: list[Run | None] = []

    @property
    def has_other_hooks(self) -> bool:
        """Of a checkpoint inside another, or of the job's own."""
        return bool(self._open) and self.run is None

    @property
    def run(self) -> Run | None:
        return self._open[0] if len(self._open) == 1 else None

    def install(self) -> None:
        reason = "a checkpoint must save the same tensors when it runs again"
        torch_private.watch_checkpoints(self._note_run, reason)
        registry.wrap("torch.autograd.graph:saved_tensors_hooks.__enter__", self._enter, reason)
        registry.wrap("torch.autograd.graph:saved_tensors_hooks.__exit__", self._exit, reason)

    def _note_run(self, hooks: Any, checkpoint: Any, is_second: bool) -> None:
        hooks.ddplint_run = Run(vars(checkpoint).setdefault("ddplint_ways", {}), is_second)

    def _enter(self, enter: Any, hooks: Any) -> Any:
        result = enter(hooks)
        self.entered += 1
        self._open.append(vars(hooks).get("ddplint_run"))
        return result

    def _exit(self, leave: Any, hooks: Any, *error: Any) -> Any:
        self._open.pop()
        return leave(hooks, *error)
