"""Watches the scale by which each GradScaler multiplies a loss."""

from __future__ import annotations

import weakref
from typing import Any

from ddplint.observe.sites import Stack, here
from ddplint.observe.state.pieces import Piece
from ddplint.observe.state.replicas import Replicas
from ddplint.observe.values import history
from ddplint.patches import registry, torch_private

_SCALER = "torch.amp:GradScaler"


class LossScales:
    def __init__(self, replicas: Replicas) -> None:
        self.replicas = replicas
        self._pieces: weakref.WeakKeyDictionary[Any, tuple[Piece, Piece]] = weakref.WeakKeyDictionary()
        self._used: dict[Piece, tuple[int, Stack]] = {}
        """In the last backward of this step."""

    def install(self) -> None:
        reason = "the ranks' loss scales are compared"
        registry.wrap(f"{_SCALER}.__init__", self._construct, reason)
        registry.wrap(f"{_SCALER}.scale", self._scale, reason)
        for method in ("update", "load_state_dict"):
            registry.wrap(f"{_SCALER}.{method}", self._set, reason)

    def _construct(self, construct: Any, scaler: Any, /, *args: Any, **kwargs: Any) -> None:
        construct(scaler, *args, **kwargs)
        new, stack = self.replicas.pieces.new, here()
        self._pieces[scaler] = (
            new("loss_scale", "GradScaler.scale", stack),
            new("scale_timer", "GradScaler.growth_tracker", stack),
        )

    def _set(self, change: Any, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
        stack = here()
        for piece in self._pieces.get(scaler, ()):
            piece.set_at = stack
        return change(scaler, *args, **kwargs)

    def _scale(self, scale: Any, scaler: Any, outputs: Any) -> Any:
        scaled = scale(scaler, outputs)
        for piece, tensor in zip(
            self._pieces.get(scaler, ()), torch_private.scaler_state(scaler), strict=False
        ):
            self._used[piece] = history.digest(tensor), piece.set_at
        return scaled

    def end_step(self, is_training: bool) -> None:
        used, self._used = self._used, {}
        for piece, (digest, stack) in used.items() if is_training else ():
            self.replicas.add(piece, "end", digest, stack)
