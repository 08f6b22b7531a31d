"""What every rank does, whether it runs a job or a script: it joins the real group and reports."""

from __future__ import annotations

import faulthandler
import functools
import os
import time
import traceback
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from ddplint.job_error import JobError
from ddplint.observe.sites import Frame
from ddplint.observe.variation import Variation
from ddplint.patches.torch_private import unobserved
from ddplint.verify.announcements import Announcements
from ddplint.verify.auditor import Auditor
from ddplint.verify.channel import Channel
from ddplint.verify.cluster import Cluster
from ddplint.verify.host import DUMP_SIGNAL
from ddplint.verify.places import current_places, describe_places
from ddplint.verify.plan import Plan
from ddplint.verify.replay import Replay
from ddplint.verify.runtime import Audit, AuditError, Runtime, find_library
from ddplint.world.placement import CpuForCuda, FollowModel

_init_process_group = dist.init_process_group
STEPS_UNTIL_ERROR = 2
"""DDP raises over a step's missing gradients in the next step, or under static_graph in the one after."""


class Rank:
    def __init__(self, plan: Plan, index: int, cluster: Cluster, rank: int, variation: Variation) -> None:
        self.plan, self.run, self.cluster, self.rank = plan, plan.runs[index], cluster, rank
        self.stem = cluster.stem(index, rank)
        self.channel = Channel(cluster.open_store(index))
        self.post = functools.partial(self.channel.post, f"rank{rank}")
        self.device = cluster.device(rank)
        self.replay = Replay(self.run.witness, rank, variation)
        self.announcements = Announcements(self.post)
        self.placement = FollowModel(self.device) if cluster.gpus else CpuForCuda()

    def claim(self) -> None:
        """Tell the host which process is the rank: a script's command may have started others before it."""
        self._pid = os.getpid()
        dump = os.open(f"{self.stem}.stack", os.O_WRONLY | os.O_CREAT)
        faulthandler.register(DUMP_SIGNAL, dump, all_threads=False)
        Path(f"{self.stem}.pid").write_text(str(self._pid))

    def join_group(self) -> None:
        if self.cluster.gpus:
            torch.cuda.set_device(self.device)
            self.post("device", name=torch.cuda.get_device_name(self.device))
        _init_process_group(
            "cpu:gloo,cuda:nccl" if self.cluster.gpus else "gloo",
            store=dist.PrefixStore("job", self.channel.store),
            rank=self.rank,
            world_size=self.cluster.ranks,
            timeout=self._backend_timeout(),
        )
        self.auditor = Auditor(self._open_audit(), self.device, self.channel, self.post, leads=self.rank == 0)
        if not self.run.timed:
            self.announcements.install()
            self.auditor.install()

    def _backend_timeout(self) -> timedelta:
        return timedelta(seconds=2 * self.run.timeout)  # The referee's comes first.

    def _open_audit(self) -> Audit:
        runtime = Runtime(find_library(self.plan.library_folders, cuda=bool(self.cluster.gpus)))
        store, ranks = dist.PrefixStore("audit", self.channel.store), self.cluster.ranks
        if self.cluster.gpus:
            if self.rank == 0:
                store.set("id", runtime.nccl_unique_id())
            return runtime.open_nccl(self.device.index, self.rank, ranks, store.get("id"), self.run.timeout)
        group = dist.ProcessGroupGloo(store, self.rank, ranks, self._backend_timeout())
        return runtime.open_cpu(
            lambda values: group.allreduce(
                torch.frombuffer(values, dtype=torch.int64), dist.ReduceOp.MAX
            ).wait()
        )

    def watch(self, wrapper: Any) -> None:
        def note_forward(*_: Any) -> None:
            self.announcements.last_forward = current_places()

        if not self.run.timed:
            self.auditor.watch(wrapper.module)
            wrapper.register_forward_pre_hook(note_forward)

    def steps_wanted(self) -> int:
        """Once gradients differ, all that is left to learn is whether DDP raises over it."""
        witness, diverged_at = len(self.run.witness), self.auditor.diverged_at
        if diverged_at is not None:
            return max(witness, diverged_at) + STEPS_UNTIL_ERROR
        return max(self.run.steps, max(witness, self.auditor.postponed_at or 0) + STEPS_UNTIL_ERROR)

    def finish(self, error: BaseException | None = None) -> NoReturn:
        """The rank then waits to be ended. Its sockets stay open, so that no peer fails over them."""
        if os.getpid() != self._pid:
            os._exit(0)  # The job forked, and its child came back here.
        if error is None:
            self.post("finished", missed_steers=self.replay.missed)
            try:
                with unobserved():
                    self.auditor.meet("last")
                self.post("left")
            except AuditError as failure:
                error = failure
        if error is not None:
            self.post("raised", **_describe_error(error))
        while True:
            time.sleep(3600)


def _describe_error(error: BaseException) -> dict[str, Any]:
    frames = list(reversed(traceback.extract_tb(error.__traceback__)))
    origin = "job"
    if isinstance(error, (AuditError, JobError)):
        origin = "audit" if isinstance(error, AuditError) else "usage"
    elif frames[0].name == "_engine_run_backward":
        origin = "backward"
    elif frames[0].filename.endswith("/torch/nn/parallel/distributed.py"):
        origin = "ddp"
    return {
        "message": str(error) if origin in ("audit", "usage") else f"{type(error).__name__}: {error}",
        "origin": origin,
        "places": describe_places(Frame(frame.filename, frame.lineno or 0) for frame in frames),
    }
