"""Refuses the trainers that take DDP's place, whose failures are not DDP's."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from ddplint.patches import registry


def install(refuse: Callable[[str], NoReturn]) -> None:
    def refusal(name: str) -> Callable[..., NoReturn]:
        return lambda *_, **__: refuse(
            f"the script uses {name} in place of DDP, which is all that ddplint checks"
        )

    for name, library in {
        "torch.distributed.fsdp:FullyShardedDataParallel.__init__": "FSDP",
        "torch.distributed.fsdp:fully_shard": "FSDP",
        "deepspeed:initialize": "DeepSpeed",
        "deepspeed:init_distributed": "DeepSpeed",
    }.items():
        registry.replace(name, refusal(library), "it takes DDP's place")
