"""What the launches train: M2M100 at full size. Its LayerDrop fails under default DDP."""

import torch
from transformers import M2M100Config, M2M100ForConditionalGeneration

BATCH, EPOCHS = 4, 10


def job() -> tuple[torch.nn.Module, None]:
    return M2M100ForConditionalGeneration(M2M100Config(use_cache=False)).train(), None


def rows() -> torch.utils.data.Dataset:
    source, target = torch.randint(4, 1000, (2, 8000, 128))
    return torch.utils.data.StackDataset(input_ids=source, labels=target)
