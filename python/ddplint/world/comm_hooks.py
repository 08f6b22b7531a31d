"""Runs a communication hook, to record its collectives and to see whether it averages."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from ddplint.explore.protocol import Gap
from ddplint.observe.sites import Frame, Stack, here, is_machinery
from ddplint.observe.values import taint

_TORCH_HOOKS = "torch.distributed.algorithms.ddp_comm_hooks."
_AVERAGING = {"default_hooks", "powerSGD_hook", "quantization_hooks"}
_RUN_LIKE_THE_JOBS_OWN = {"debugging_hooks"}


class _Bucket:
    """A `dist.GradBucket` that holds all the gradients; torch's cannot be made from Python."""

    def __init__(self, parameters: list[torch.Tensor], buffer: torch.Tensor) -> None:
        self._parameters, self._buffer = parameters, buffer

    def buffer(self) -> torch.Tensor:
        return self._buffer

    def set_buffer(self, buffer: torch.Tensor) -> None:
        self._buffer = buffer

    def parameters(self) -> list[torch.Tensor]:
        return self._parameters

    def gradients(self) -> list[torch.Tensor]:
        pieces = self._buffer.split([parameter.numel() for parameter in self._parameters])
        return [piece.view(each.shape) for piece, each in zip(pieces, self._parameters, strict=True)]

    def index(self) -> int:
        return 0

    def is_last(self) -> bool:
        return True


class CommHook:
    def __init__(self, hook: Any, state: Any) -> None:
        self._hook, self._state, self.stack = hook, state, here()
        if (code := getattr(hook, "__code__", None)) and not is_machinery(code.co_filename):
            self.stack = Stack(
                (Frame(code.co_filename, code.co_firstlineno, function=code.co_name), *self.stack.frames)
            )

    def run(self, parameters: list[torch.Tensor], gradients: list[Any]) -> bool:
        """Returns whether the result is the same on all ranks."""
        with torch.no_grad():
            pairs = zip(parameters, gradients, strict=True)
            buffer = torch.cat(
                [(torch.zeros_like(p) if g is None else g.to_dense()).flatten() for p, g in pairs]
            )
            taint.put(buffer, taint.of(buffer) & taint.INVENTED | taint.LOCAL)
            result = self._hook(self._state, _Bucket(parameters, buffer)).wait()
        return not any(taint.of(tensor) & taint.LOCAL for tensor in taint.tensors_in([result]))


def to_run(hook: Any, state: Any, note: Callable[[Gap], None]) -> CommHook | None:
    """None for those of torch's own that are known to average, whose arithmetic would only take time."""
    module = getattr(hook, "__module__", None) or ""
    family = module.removeprefix(_TORCH_HOOKS) if module.startswith("torch.") else None
    if family is None or family in _RUN_LIKE_THE_JOBS_OWN:
        return CommHook(hook, state)
    if family not in _AVERAGING:
        note(
            Gap(
                "unmodelled",
                f"the communication hook `{hook.__name__}` does not just average over all ranks",
                here(),
            )
        )
        return None
    inner = inspect.getclosurevars(hook).nonlocals.get("hook")  # As from fp16_compress_wrapper.
    return CommHook(hook, state) if inner and to_run(inner, state, note) else None
