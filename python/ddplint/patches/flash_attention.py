"""flash-attention's functions, with the same shapes and gradient flow but not the same values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

CAVEAT = "flash-attention was replaced by torch's own attention, which has the same gradient flow"


def modules(note: Callable[[str], None]) -> dict[str, dict[str, Any]]:
    def attend(q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        note(CAVEAT)
        heads_first = (part.transpose(-3, -2) for part in (q, k, v))
        return (
            functional.scaled_dot_product_attention(*heads_first, enable_gqa=True)
            .transpose(-3, -2)
            .contiguous()
        )

    def attend_packed(qkv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return attend(*qkv.unbind(-3))

    def attend_half_packed(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return attend(q, *kv.unbind(-3))

    forms: dict[str, Any] = {"": attend, "qkvpacked_": attend_packed, "kvpacked_": attend_half_packed}
    functions = {
        f"flash_attn_{length}{form}func": forms[form] for length in ("", "varlen_") for form in forms
    }
    return {
        "flash_attn": {"__version__": "2.8.3", **functions},
        "flash_attn.flash_attn_interface": functions,
        "flash_attn.bert_padding": {
            "index_first_axis": lambda rows, indices: rows[indices],
            "pad_input": _pad,
            "unpad_input": _unpad,
        },
    }


def _unpad(states: Tensor, mask: Tensor, unused: Any = None) -> tuple[Any, ...]:
    lengths, indices = mask.sum(-1, dtype=torch.int32), mask.flatten().nonzero().flatten()
    bounds = functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return states.flatten(0, 1)[indices], indices, bounds, int(lengths.max()), lengths


def _pad(rows: Tensor, indices: Tensor, batch: int, length: int) -> Tensor:
    return (
        rows.new_zeros(batch * length, *rows.shape[1:]).index_copy(0, indices, rows).unflatten(0, (batch, -1))
    )
