"""M2M100 at full size, on 4 x 128 tokens. Its LayerDrop fails under default DDP."""

from typing import Any

import torch
from transformers import M2M100Config, M2M100ForConditionalGeneration


def job() -> tuple[torch.nn.Module, Any]:
    config = M2M100Config()

    def step(ddp: torch.nn.Module) -> torch.Tensor:
        source, target = torch.randint(4, config.vocab_size, (2, 4, 128))
        return ddp(input_ids=source, labels=target, use_cache=False).loss

    return M2M100ForConditionalGeneration(config).train(), step
