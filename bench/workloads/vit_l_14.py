"""open_clip's ViT-L-14, on a batch of 4."""

from typing import Any

import open_clip
import torch


def job() -> tuple[torch.nn.Module, Any]:
    model = open_clip.CLIP(**open_clip.get_model_config("ViT-L-14"))
    contrastive = open_clip.ClipLoss()

    def step(ddp: torch.nn.Module) -> torch.Tensor:
        return contrastive(*ddp(torch.randn(4, 3, 224, 224), torch.randint(49408, (4, 77))))

    return model.train(), step
