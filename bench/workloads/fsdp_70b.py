"""A script that trains a Llama with 70 billion parameters under FSDP2, on 2,048 tokens for each rank."""

import os
from typing import Any

import torch
import torch.distributed as dist
from llama_70b import job
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard


def train() -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    with torch.device("meta"):
        model: Any = job()[0]
    for unit in (*model.model.layers, model):
        fully_shard(unit, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    model.to_empty(device="cuda")
    model.init_weights()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10_000):
        tokens = torch.randint(model.config.vocab_size, (1, 2048), device="cuda")
        model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    train()
