"""xFormers' attention, which would look for a kernel in Python and find none for the CPU."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ddplint.patches import registry

CAVEAT = "xFormers' attention was replaced by torch's own, which has the same gradient flow"


class LowerTriangularMask:
    """A mask changes only values."""


def _attend(
    note: Callable[[str], None],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    *_: Any,
    **__: Any,
) -> Tensor:
    note(CAVEAT)
    bias = attn_bias.to(query.dtype) if isinstance(attn_bias, Tensor) else None  # It may be learnt.
    tokens_last = (part.movedim(1, -2) for part in (query, key, value))
    return functional.scaled_dot_product_attention(*tokens_last, bias).movedim(-2, 1).contiguous()


def modules(note: Callable[[str], None]) -> dict[str, dict[str, Any]]:
    """None if the package is installed: then only its attention is replaced."""
    attend = functools.partial(_attend, note)
    if importlib.util.find_spec("xformers"):
        for module in ("xformers.ops.fmha", "xformers.ops"):
            registry.replace(f"{module}:memory_efficient_attention", attend, "it needs a GPU", optional=True)
        return {}
    operators = {
        "memory_efficient_attention": attend,
        "LowerTriangularMask": LowerTriangularMask,
        "unbind": torch.unbind,
    }
    return {"xformers": {"__version__": "0.0.32"}, "xformers.ops": operators}
