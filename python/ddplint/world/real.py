"""A world of real ranks, of which this process is one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

import torch.distributed as dist

from ddplint.observe.sites import is_user_code
from ddplint.patches import registry
from ddplint.world.devices import devices
from ddplint.world.world import World


class RealWorld(World):
    def __init__(
        self, rank: int, size: int, gpus: int, real_gpus: int, store: Any, timeout: timedelta
    ) -> None:
        """`gpus` is how many the command is told of, where `real_gpus` is 0."""
        super().__init__(real_gpus or max(gpus, size))
        self._own_rank, self._size, self._real_gpus, self._store, self._timeout = (
            rank,
            size,
            real_gpus,
            store,
            timeout,
        )
        self.on_claim: Callable[[], None] = lambda: None
        self.on_joined: Callable[[], None] = lambda: None
        self.on_refusal: Callable[[str], NoReturn] = sys.exit
        self._asked: dict[Any, Any] = {}
        self._is_under_torchrun = dist.is_torchelastic_launched()
        self.set_gpus(self.ranks_per_node)

    def set_gpus(self, count: int) -> None:
        super().set_gpus(min(self._real_gpus or count, count))
        if not self._real_gpus:
            devices.list_all(count)

    def describe(self, nodes: int, per_node: int) -> None:
        """However many ranks the command asks for, it gets those of verify, in as many nodes as fit."""
        is_divisible = nodes > 1 and self._size % per_node == 0 and not self._real_gpus
        super().describe(
            self._size // per_node if is_divisible else 1, per_node if is_divisible else self._size
        )
        os.environ["WORLD_SIZE"] = str(self._size)

    def install(self) -> None:
        super().install()
        registry.wrap(
            "torch.distributed:destroy_process_group",
            lambda *_, **__: None,
            "the last audit is still to come",
        )
        registry.wrap(
            "torch.distributed:get_backend", self._get_backend, "a script asserts what it asked for"
        )

    def _split(self, size: int, may_leave_node: bool) -> int:
        self.on_claim()
        return self._own_rank

    def _set_variables(self, rank: int) -> None:
        if not self._is_under_torchrun:  # That has set them, for the real nodes.
            super()._set_variables(rank)

    def _init_process_group(self, *args: Any, **kwargs: Any) -> None:
        if not dist.is_initialized():
            super()._init_process_group(*args, **kwargs)
            self.on_joined()

    def _rendezvous(self, size: int) -> dict[str, Any]:
        return {"store": self._store, "world_size": self._size, "timeout": self._timeout}

    def _backend_for(self, asked: str) -> str:
        if self._real_gpus and asked.removeprefix("cuda:") == "nccl" and not self._is_backend_open:
            return "nccl"  # Alone, so that it refuses what it would in the user's launch.
        is_side_group = asked == "gloo" and dist.is_initialized()
        return "cpu:gloo,cuda:nccl" if self._real_gpus and not is_side_group else "gloo"

    def _name_backend(self, process_group: Any, asked: Any) -> None:
        self._asked[process_group] = asked

    def _get_backend(self, get_backend: Any, group: Any = None) -> Any:
        """Libraries ask so as to avoid what Gloo lacks, and are told the truth."""
        if is_user_code(sys._getframe(2).f_code.co_filename):
            return self._asked.get(group or dist.group.WORLD) or get_backend(group)
        return "nccl" if self._real_gpus and get_backend(group) != "gloo" else get_backend(group)

    def refuse(self, message: str) -> NoReturn:
        self.become_rank()
        self.on_refusal(message)
