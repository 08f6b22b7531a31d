"""The launch that the script believes in: its ranks, their variables and their process group."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NoReturn

import torch.distributed as dist

from ddplint.explore.protocol import RANKS
from ddplint.patches import torch_private
from ddplint.patches.registry import around


class Cluster:
    def __init__(self, gpus: int, split: Callable[[], int], refuse: Callable[[str], NoReturn]) -> None:
        self.gpus, self.refuse = gpus, refuse
        self.rank: int | None = None
        """None until this process has become one of the ranks."""
        self._split = split
        self._is_splitting = False
        self._backend = "nccl"

    def describe(self, nodes: int, per_node: int) -> None:
        """Set torchrun's variables. They say rank 0 until the script reads one that tells the ranks apart."""
        self.gpus = per_node if nodes > 1 else max(per_node, RANKS)
        os.environ.update(
            dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(nodes * self.gpus)),
            **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK", "GROUP_RANK"), "0"),
            LOCAL_WORLD_SIZE=str(self.gpus),
            GROUP_WORLD_SIZE=str(nodes),
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT="29500",
            TORCHELASTIC_RUN_ID="ddplint",
            TORCHELASTIC_RESTART_COUNT="0",
            TORCHELASTIC_MAX_RESTARTS="0",
        )

    @staticmethod
    def is_described() -> bool:
        return not {"RANK", "LOCAL_RANK"}.isdisjoint(list(os.environ))

    def become_ranks(self) -> int:
        """Fork into the ranks, unless that has happened, and return which one this is."""
        if self.rank is None and not self._is_splitting:
            self._is_splitting = True
            self.rank = rank = self._split()
            node, local = divmod(rank, self.gpus)
            values = {"RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": local, "GROUP_RANK": node}
            os.environ.update({name: str(values[name]) for name in values.keys() & list(os.environ)})
        return self.rank or 0

    def install(self) -> None:
        dist.init_process_group = dist.distributed_c10d.init_process_group = self._init_process_group
        dist.get_backend = lambda group=None: self._backend
        dist.is_nccl_available = lambda: True
        around(dist, "new_group", lambda new_group, ranks=None, *args, **kwargs: new_group(ranks))
        around(dist, "barrier", lambda barrier, group=None, async_op=False, **_: barrier(group, async_op))
        dist.monitored_barrier = lambda group=None, *args, **kwargs: dist.barrier(group)

    def _init_process_group(
        self,
        backend: str | None = None,
        init_method: Any = None,
        timeout: Any = None,
        world_size: int = -1,
        rank: int = -1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        world_size = int(world_size) if int(world_size) > 0 else int(os.environ.get("WORLD_SIZE", 1))
        if world_size < RANKS:
            self.refuse("the script starts a group of one process; launch it as you would on several GPUs")
        if self.rank is None and not self.is_described():
            self.refuse(
                "the script does not learn its rank from RANK, LOCAL_RANK or torch.multiprocessing.spawn, "
                "so ddplint cannot run a second one"
            )
        self._backend = str(backend or "nccl")
        torch_private.join_fake_group(self.become_ranks(), world_size)
