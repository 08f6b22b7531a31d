"""Lets FlexAttention train on the CPU, through torch's own unfused form of it."""

from __future__ import annotations

import pkgutil
from typing import Any

import torch

from ddplint.patches import registry

_MODULE = "torch.nn.attention.flex_attention"
_UNFUSED = "torch._higher_order_ops.flex_attention:math_attention"


def install() -> None:
    allow_backward()
    registry.replace(
        f"{_MODULE}:flex_attention_hop", _attend, "autograd must see the parameters of a score", optional=True
    )
    registry.replace(
        f"{_MODULE}:_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True, "it would compile each call", optional=True
    )


def allow_backward() -> None:
    registry.replace(
        f"{_MODULE}:_validate_device",
        lambda *tensors: None,
        "it refuses a backward on the CPU",
        optional=True,
    )


def _attend(*args: Any) -> Any:
    """Where `verify` really compiles, Dynamo could not follow its `vmap`."""
    return torch.compiler.disable(pkgutil.resolve_name(_UNFUSED))(*args)
