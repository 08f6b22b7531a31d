"""The launch that a program believes in: its ranks and nodes, their variables and their groups."""

from __future__ import annotations

import ast
import os
import sys
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

import torch.distributed as dist

from ddplint.observe.branches import lines_of, parse
from ddplint.observe.sites import TORCH_FOLDER, importing_library
from ddplint.patches import registry, torch_private
from ddplint.programs.instrument import names_role

MIN_RANKS = 2
_C10D = "torch.distributed.distributed_c10d"
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "ROLE_RANK")
_ASKING_FOR_THEMSELVES = tuple(
    TORCH_FOLDER + name
    for name in (
        "distributed/distributed_c10d.py",
        "distributed/c10d_logger.py",
        "nn/parallel/distributed.py",
    )
)
"""These ask for the rank to do their work, and take no branch of the job's over it."""


def _is_set(variable: str) -> bool:
    """Asked in bytes, which does not count as the program reading its rank."""
    return variable.encode() in os.environb


def _keeps_rank(module: FrameType) -> bool:
    """Whether its present statement makes a constant such as `RANK` or `is_main`, for later code to test."""
    return any(
        isinstance(name, ast.Name) and names_role(name)
        for statement in ast.walk(parse(module.f_code.co_filename))
        if isinstance(statement, (ast.Assign, ast.AnnAssign))
        and module.f_lineno in lines_of(statement, statement)
        for target in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])
        for name in (target.elts if isinstance(target, ast.Tuple) else [target])
    )


@dataclass(frozen=True)
class Group:
    name: str
    members: tuple[int, ...]
    backend: str
    """The one that was asked for; "any" if the choice was left open."""

    @property
    def id(self) -> str:
        return f"{self.name} {self.backend} {zlib.crc32(repr(self.members).encode()):x}"


class World(ABC):
    """A process stands for no rank at first. It becomes one when the program asks which it is."""

    def __init__(self, gpus: int) -> None:
        self.ranks_per_node = gpus
        self.rank: int | None = None
        self.groups: dict[Any, Group] = {}
        """By torch's own object."""
        self.on_rank_read: Callable[[], None] = lambda: None
        self.on_split: Callable[[], None] = lambda: None
        self.making_group: Callable[[str, list[int]], AbstractContextManager[None]] = lambda *_: nullcontext()
        self._is_splitting = self._is_joined_for_job = self._is_backend_open = False
        self.is_spawning = False
        self._starts = 0

    @abstractmethod
    def _split(self, size: int, may_leave_node: bool) -> int:
        """Become one of the ranks, and return which."""

    @abstractmethod
    def _rendezvous(self, size: int) -> dict[str, Any]:
        """The `store`, `world_size` and anything else that this rank passes to `init_process_group`."""

    @abstractmethod
    def _backend_for(self, asked: str) -> str:
        """What really carries the collectives of a group."""

    @abstractmethod
    def refuse(self, message: str) -> NoReturn:
        """End the check at once: the program could catch an exception."""

    def _on_group(self, group: Group, is_default: bool) -> None:  # noqa: B027 (a real backend does its part)
        pass

    def set_gpus(self, count: int) -> None:
        self.ranks_per_node = count

    def describe(self, nodes: int, per_node: int) -> None:
        """Set torchrun's variables. They say rank 0 until the program reads one that tells ranks apart."""
        self.set_gpus(per_node if nodes > 1 else max(per_node, MIN_RANKS))
        os.environ.update(
            dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(nodes * self.ranks_per_node)),
            **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK", "GROUP_RANK"), "0"),
            LOCAL_WORLD_SIZE=str(self.ranks_per_node),
            GROUP_WORLD_SIZE=str(nodes),
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT="29500",
            TORCHELASTIC_RUN_ID="ddplint",
            TORCHELASTIC_RESTART_COUNT="0",
            TORCHELASTIC_MAX_RESTARTS="0",
        )

    @staticmethod
    def is_described() -> bool:
        return _is_set("RANK") or _is_set("LOCAL_RANK")

    def become_rank(self, spawned: int = 0) -> int:
        """Unless that has happened. `spawned` is how many processes the program itself means to start."""
        if self.rank is None and not self._is_splitting:
            self._is_splitting = True
            size = spawned or int(os.environ.get("WORLD_SIZE") or self.ranks_per_node)
            self.is_spawning = bool(spawned)
            try:
                rank = self._split(max(size, MIN_RANKS), may_leave_node=not spawned)
            except BaseException:  # The launch is over, and the next may split again.
                self._is_splitting = False
                raise
            self._set_variables(rank)
            self.rank = rank
            self.on_split()
        return self.rank or 0

    def _set_variables(self, rank: int) -> None:
        node, local = divmod(rank, self.ranks_per_node)
        values = dict(zip(_RANK_VARIABLES, (rank, local, node, node, rank), strict=True))
        os.environ.update({name: str(values[name]) for name in values if _is_set(name)})

    def depends_on_rank(self) -> None:
        if self.is_described():
            self.become_rank()

    def join_for_job(self) -> None:
        """A job may expect a group, or expect to make one."""
        self.become_rank()
        dist.init_process_group("gloo")
        self._is_joined_for_job = True

    def install(self) -> None:
        for module in ("torch.distributed", _C10D):
            registry.wrap(
                f"{module}:init_process_group", self._init_process_group, "the ranks meet through ddplint"
            )
        registry.wrap(f"{_C10D}:_new_process_group_helper", self._new_group, "the seam: a group's backend")
        registry.replace("torch.distributed:is_nccl_available", lambda: True, "it can be asked for, at least")
        registry.patch(
            "torch.distributed:ProcessGroup.rank", self._watch_group, "reading it tells ranks apart"
        )
        registry.patch("os:_Environ.__getitem__", self._watch_variables, "so does reading RANK or LOCAL_RANK")

    def _init_process_group(
        self,
        init: Any,
        backend: Any = None,
        init_method: Any = None,
        timeout: Any = None,
        world_size: int = -1,
        *_: Any,
        **__: Any,
    ) -> None:
        if self._is_joined_for_job and dist.is_initialized():
            return
        size = int(world_size) if int(world_size) > 0 else int(os.environ.get("WORLD_SIZE", 1))
        if size < MIN_RANKS:
            self.refuse("the script starts a group of one process; launch it as you would on several GPUs")
        if self.rank is None and not self.is_described():
            self.refuse(
                "the script does not learn its rank from RANK, LOCAL_RANK or torch.multiprocessing.spawn, "
                "so ddplint cannot run a second one"
            )
        rank = self.become_rank()
        self._starts += 1
        self._is_backend_open = not backend
        init(backend or "nccl", rank=rank, **self._rendezvous(size))

    def _new_group(
        self,
        make: Any,
        size: int,
        rank: int,
        members: Any,
        backend: Any,
        store: Any,
        name: str,
        **options: Any,
    ) -> Any:
        options.update(backend_options=None, device_id=None)
        real_backend = dist.Backend(self._backend_for(str(backend)))
        with self.making_group(name, list(members or ())) if dist.is_initialized() else nullcontext():
            made = make(size, rank, members, real_backend, store, name, **options)
        if isinstance(process_group := made[0], dist.ProcessGroup) and process_group not in self.groups:
            asked = str(backend).removeprefix("cuda:")
            is_open = asked not in ("gloo", "nccl") or (asked == "nccl" and self._is_backend_open)
            group = Group(
                f"{self._starts}/{name}", tuple(members or range(size)), "any" if is_open else asked
            )
            self.groups[process_group] = group
            self._name_backend(process_group, backend)
            self._on_group(group, is_default=not members)
        return made

    def _name_backend(self, process_group: Any, asked: Any) -> None:
        torch_private.name_backend(process_group, asked)

    def _note_rank_read(self) -> None:
        # Libraries ask as they are imported, mostly to set up their logging. The ranks can still share that.
        if (module := importing_library()) is None or _keeps_rank(module):
            self.on_rank_read()

    def _watch_group(self, get_rank: Any) -> Any:
        def rank(process_group: Any) -> int:
            caller = sys._getframe(1)
            if caller.f_code.co_name == "get_rank" and caller.f_back:
                caller = caller.f_back
            if not caller.f_code.co_filename.startswith(_ASKING_FOR_THEMSELVES):
                self._note_rank_read()
            return get_rank(process_group)

        return rank

    def _watch_variables(self, get_variable: Any) -> Any:
        def watched(environment: Any, name: str) -> str:
            if name in _RANK_VARIABLES[:3] and get_variable(environment, name) and not self._is_busy():
                self._note_rank_read()
            return get_variable(environment, name)

        return watched

    def _is_busy(self) -> bool:
        return self._is_splitting and self.rank is None
