"""Makes a process one of two ranks, and notices when the job asks which."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ddplint.explore.protocol import RANKS
from ddplint.observe.sites import is_importing_library
from ddplint.observe.variation import Variation
from ddplint.patches import torch_private

_RANK_VARIABLES = ("RANK", "LOCAL_RANK")


def become_rank(rank: int, variation: Variation) -> None:
    os.environ.update(dict.fromkeys(_RANK_VARIABLES, str(rank)), WORLD_SIZE=str(RANKS))
    torch_private.join_fake_group(rank, RANKS)
    dist.init_process_group = lambda *args, **kwargs: None  # The job may expect to make the group itself.
    watch_rank(variation)


def watch_rank(variation: Variation) -> None:
    get_rank = dist.get_rank
    get_variable: Callable[[Any, str], str] = type(os.environ).__getitem__

    def read_rank() -> None:
        # Libraries ask as they are imported, to set up their logging.
        if not is_importing_library():
            variation.depends_on_rank()
            if variation.in_step:
                variation.decide("rank")

    def watched_rank(*args: Any, **kwargs: Any) -> int:
        read_rank()
        return get_rank(*args, **kwargs)

    def watched_variable(environment: Any, name: str) -> str:
        if name in _RANK_VARIABLES and get_variable(environment, name):
            read_rank()
        return get_variable(environment, name)

    for module in list(sys.modules.values()):  # Libraries that were preloaded have bound it already.
        names = getattr(module, "__dict__", {})
        if names.get("get_rank") is get_rank and module is not dist.distributed_c10d:
            names["get_rank"] = watched_rank
    type(os.environ).__getitem__ = watched_variable  # type: ignore[method-assign]
