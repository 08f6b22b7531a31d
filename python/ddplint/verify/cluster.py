"""Which ranks this command starts, on which backend and devices, and where they meet."""

from __future__ import annotations

import json
import os
import zlib
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ddplint.host import processes, sandbox
from ddplint.verify.plan import LaunchError, Plan
from ddplint.world.shared_gpu import gpu_environment

# Those by which ranks talk. Their peers' addresses are agreed among them, so the sandbox cannot know these.
_CPU_LIBRARIES = ("libtorch_cpu.",)
_GPU_LIBRARIES = ("libnccl", "libcuda.", "libtorch_cuda.", "libddplint_runtime_cuda.", "libfabric", "libuc")


def _count_gpus() -> int:
    """In a child, because a process that has asked CUDA cannot fork ranks that use it."""
    if not dist.is_nccl_available():
        return 0
    child = processes.fork(
        lambda: os._exit(2 * torch.cuda.device_count() if torch.cuda.is_available() else 0)
    )
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code // 2 if code > 0 else 0  # A child that raises ends with 1.


class Cluster:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.folder = folder
        self.joined = dist.is_torchelastic_launched()
        """Under the user's torchrun, which has started one ddplint for each rank."""
        self.ranks = int(os.environ["WORLD_SIZE"]) if self.joined else plan.ranks
        self.own_ranks = [int(os.environ["RANK"])] if self.joined else list(range(self.ranks))
        self.local_ranks = int(os.environ["LOCAL_WORLD_SIZE"]) if self.joined else self.ranks
        self._own_local_rank = int(os.environ["LOCAL_RANK"]) if self.joined else 0
        if self.joined and any(run.kind == "script" for run in plan.runs):
            raise LaunchError("a script brings its own launcher, so it cannot join the ranks of a torchrun")
        if self.ranks < 2:
            raise LaunchError("a single rank proves nothing about DDP or NCCL; start two or more")
        self.gpus = 0 if plan.backend == "gloo" else _count_gpus()
        if plan.backend == "nccl" and not self.gpus:
            reason = "finds no GPU" if dist.is_nccl_available() else "was built without it"
            raise LaunchError(f"NCCL cannot be used: this torch {reason}; --backend gloo runs on the CPU")
        self.backend = "nccl" if self.gpus else "gloo"
        self._timeout = timedelta(seconds=max(run.timeout for run in plan.runs))
        if self.gpus:
            sandbox.trust(_GPU_LIBRARIES)
        if self.joined:
            sandbox.trust(_CPU_LIBRARIES)
            self._join(plan)

    def _join(self, plan: Plan) -> None:
        # Where torchrun does not lend its own store, rank 0 serves one for as long as this is held.
        self._store, rank, _ = next(dist.rendezvous("env://", timeout=self._timeout))
        attempt = f"ddplint/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
        self._prefix = f"{attempt}/{(self._store.add(f'{attempt}/launches', 1) - 1) // self.ranks}"
        outline = [(run.setting, run.steps, run.timed, len(run.witness)) for run in plan.runs]
        self._store.set(
            f"{self._prefix}/plan/{rank}", str(zlib.crc32(json.dumps([self.backend, outline]).encode()))
        )
        try:
            plans = {self._store.get(f"{self._prefix}/plan/{other}") for other in range(self.ranks)}
        except RuntimeError as error:
            raise LaunchError(f"not every rank of torchrun has started verify: {error}") from None
        if len(plans) > 1:
            raise LaunchError("the ranks of torchrun differ in their targets, options, predictions or GPUs")

    def leave(self) -> None:
        """Rank 0 may be serving the store, so it goes last."""
        if self.joined:
            self._store.set(f"{self._prefix}/left/{self.own_ranks[0]}", "")
            if self.own_ranks == [0]:
                self._store.wait([f"{self._prefix}/left/{rank}" for rank in range(self.ranks)])

    def run_folder(self, run: int) -> Path:
        """It is in the run's view, and so removed with it."""
        return self.folder.resolve() / f"{run}.view" / "ranks"

    def stem(self, run: int, rank: int) -> Path:
        return self.run_folder(run) / f"rank{rank}"

    def _local_rank(self, rank: int) -> int:
        return self._own_local_rank if self.joined else rank

    def device(self, rank: int) -> torch.device:
        return torch.device("cuda", self._local_rank(rank) % self.gpus) if self.gpus else torch.device("cpu")

    def open_store(self, run: int) -> Any:
        """A connection cannot be shared with a fork, so each process opens its own."""
        if not self.joined:
            store = dist.FileStore(str(self.run_folder(run) / "store"), -1)
            store.set_timeout(self._timeout)
            return store
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        store = dist.TCPStore(address, port, timeout=self._timeout, wait_for_workers=False)
        return dist.PrefixStore(f"{self._prefix}/{run}", store)

    def environment(self, rank: int) -> dict[str, str]:
        variables = {}
        if not self.joined:
            variables = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
            variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(self.ranks))
            variables |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
        if not self.gpus:
            return variables | {"CUDA_VISIBLE_DEVICES": ""}
        return variables | gpu_environment(self._local_rank(rank), self.local_ranks, self.gpus)

    def describe(self) -> dict[str, Any]:
        return {"backend": self.backend, "shares_gpu": 0 < self.gpus < self.local_ranks}
