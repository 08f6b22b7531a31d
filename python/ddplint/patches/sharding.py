"""Refuses the trainers that take DDP's place, whose failures are not DDP's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ddplint.patches.registry import on_import


def install(refuse: Callable[[str], NoReturn]) -> None:
    def refusal(name: str) -> Callable[..., NoReturn]:
        return lambda *_, **__: refuse(
            f"the script uses {name} in place of DDP, which is all that ddplint checks"
        )

    def patch_fsdp(fsdp: Any) -> None:
        fsdp.FullyShardedDataParallel.__init__ = fsdp.fully_shard = refusal("FSDP")

    def patch_deepspeed(deepspeed: Any) -> None:
        deepspeed.initialize = deepspeed.init_distributed = refusal("DeepSpeed")

    on_import("torch.distributed.fsdp", patch_fsdp)
    on_import("deepspeed", patch_deepspeed)
