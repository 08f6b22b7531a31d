"""A Llama with 70 billion parameters, on 2,048 tokens."""

from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def job() -> tuple[torch.nn.Module, Any]:
    config = LlamaConfig(
        vocab_size=128_256,
        hidden_size=8192,
        intermediate_size=28_672,
        num_hidden_layers=80,
        num_attention_heads=64,
        num_key_value_heads=8,
    )

    def step(ddp: torch.nn.Module) -> torch.Tensor:
        tokens = torch.randint(config.vocab_size, (1, 2048))
        return ddp(input_ids=tokens, labels=tokens, use_cache=False).loss

    return LlamaForCausalLM(config).train(), step
