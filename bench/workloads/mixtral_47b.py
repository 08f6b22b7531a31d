"""Mixtral, a mixture of experts with 47 billion parameters, on 2,048 tokens."""

from typing import Any

import torch
from transformers import MixtralConfig, MixtralForCausalLM


def job() -> tuple[torch.nn.Module, Any]:
    config = MixtralConfig()

    def step(ddp: torch.nn.Module) -> torch.Tensor:
        tokens = torch.randint(config.vocab_size, (1, 2048))
        return ddp(input_ids=tokens, labels=tokens, use_cache=False).loss

    return MixtralForCausalLM(config).train(), step
