"""GPT-2 with 124 million parameters, on 4 x 512 tokens."""

from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def job() -> tuple[torch.nn.Module, Any]:
    config = GPT2Config()

    def step(ddp: torch.nn.Module) -> torch.Tensor:
        tokens = torch.randint(config.vocab_size, (4, 512))
        return ddp(input_ids=tokens, labels=tokens).loss

    return GPT2LMHeadModel(config).train(), step
