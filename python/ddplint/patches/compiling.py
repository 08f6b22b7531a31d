"""Compiled code would hide its calls, so `torch.compile` hands back what it is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ddplint.observe.sites import is_importing_library


def switch_off(note: Callable[[str], None]) -> None:
    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return compile
        if not is_importing_library():  # A library's decorator says nothing about this job.
            note("torch.compile was off, so the verdicts are those of the uncompiled model")
        return model

    torch.compile = compile
