"""bitsandbytes' layers as frozen linear ones, and its optimizers as torch's."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

NOTE = "bitsandbytes' layers were replaced by frozen linear ones, which have the same gradient flow"
_OPTIMIZERS = ("Adam", "AdamW", "Lion", "RMSprop", "SGD", "Adagrad", "AdEMAMix")


class Params4bit(nn.Parameter):
    """Named in type checks only; the weights stay ordinary parameters."""


class Int8Params(nn.Parameter):
    """As Params4bit."""


class _Frozen(nn.Linear):
    compute_dtype, index = None, None
    state = SimpleNamespace(has_fp16_weights=False, threshold=6.0, memory_efficient_backward=False)
    on_use: Callable[[str], None]

    def __init__(
        self, input_features: int, output_features: int, bias: bool = True, *_: Any, **__: Any
    ) -> None:
        super().__init__(input_features, output_features, bias)
        self.freeze()

    def freeze(self) -> None:
        self.weight.requires_grad_(False)
        self.weight.compress_statistics, self.weight.quant_type = True, "nf4"

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        _Frozen.on_use(NOTE)
        return super().forward(x.to(self.weight.dtype)).to(x.dtype)


class Linear4bit(_Frozen):
    pass


class Linear8bitLt(_Frozen):
    pass


def convert(layer: Any, bits: int) -> None:
    layer.__class__ = Linear4bit if bits == 4 else Linear8bitLt
    layer.freeze()


def modules(note: Callable[[str], None]) -> dict[str, dict[str, Any]]:
    _Frozen.on_use = note

    class Optimizer(torch.optim.AdamW):
        def __init__(self, params: Any, lr: float = 1e-3, *_: Any, **__: Any) -> None:
            note("bitsandbytes' optimizer was replaced by torch's AdamW")
            super().__init__(params, lr)

    manager = SimpleNamespace(register_module_override=lambda *_, **__: None)
    layers = {
        "Linear4bit": Linear4bit, "LinearNF4": Linear4bit, "LinearFP4": Linear4bit,
        "Linear8bitLt": Linear8bitLt, "Params4bit": Params4bit, "Int8Params": Int8Params,
        "StableEmbedding": nn.Embedding,
    }  # fmt: skip
    optimizers = {
        f"{paged}{name}{bits}": Optimizer
        for paged in ("", "Paged")
        for name in _OPTIMIZERS
        for bits in ("", "8bit", "32bit")
    }
    return {
        "bitsandbytes": {"__version__": "0.49.0"},
        "bitsandbytes.nn": layers,
        "bitsandbytes.nn.modules": layers,
        "bitsandbytes.optim": {
            **optimizers,
            "GlobalOptimManager": SimpleNamespace(get_instance=lambda: manager),
        },
    }
