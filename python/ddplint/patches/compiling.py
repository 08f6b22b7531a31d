"""`torch.compile` compiles nothing, since compiled code would hide its calls. It says what it was given."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ddplint.observe.sites import Stack, here, is_importing_library
from ddplint.patches import registry, torch_private


@dataclass(frozen=True, eq=False)
class Compiled:
    subject: Any
    """A module or a function."""
    options: dict[str, Any]
    stack: Stack


@dataclass
class Listener:
    call: Callable[[Compiled, Any, Any], Any] = lambda compiled, args, kwargs: compiled.subject(
        *args, **kwargs
    )


listener = Listener()
real_compile = torch.compile


def install() -> None:
    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(compile, **options)
        if is_importing_library() or options.get(
            "disable"
        ):  # A library's decorator says nothing about this job.
            return model
        compiled = Compiled(model, options, here())

        def call(*args: Any, **kwargs: Any) -> Any:
            return listener.call(compiled, args, kwargs)

        if isinstance(model, torch.nn.Module):
            return torch_private.optimized_module(model, call)
        return functools.wraps(model)(call)

    registry.replace("torch:compile", compile, "compiled code would hide its calls")
