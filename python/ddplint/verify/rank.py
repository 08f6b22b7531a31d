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

from ddplint.explore.protocol import Gap
from ddplint.job_error import JobError
from ddplint.observe.draws.python_draws import PythonDraws
from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import Frame
from ddplint.observe.training import digests
from ddplint.patches import stand_ins
from ddplint.patches.torch_private import unobserved
from ddplint.programs.program import Program
from ddplint.verify.announcements import Announcements
from ddplint.verify.auditor import Auditor, digest
from ddplint.verify.channel import Channel
from ddplint.verify.cluster import Cluster
from ddplint.verify.host import DUMP_SIGNAL
from ddplint.verify.places import current_places, describe_places
from ddplint.verify.plan import Plan
from ddplint.verify.replay import Replay
from ddplint.verify.runtime import Audit, AuditError, Runtime, find_runtime
from ddplint.verify.states import States
from ddplint.verify.strategies import Strategies
from ddplint.world.placement import CpuForCuda, FollowModel
from ddplint.world.real import RealWorld

MAX_STEPS_UNAUDITED = 64
"""A rank goes on while another needs it, as one that has run out of data does inside `Join`."""
STEPS_UNTIL_ERROR = 2
"""DDP raises over a step's missing gradients in the next step, or under static_graph in the one after."""


class Rank:
    """The auditing observer: it follows the witness, and has the ranks compared after each step."""

    program: Program
    operations = collectives = 0
    has_hollow_weights = is_exploring = False

    def __init__(
        self, plan: Plan, index: int, cluster: Cluster, rank: int, gpus: int, draws: PythonDraws
    ) -> None:
        self.plan, self.run, self.cluster, self.rank = plan, plan.runs[index], cluster, rank
        self.stem = cluster.stem(index, rank)
        self.channel = Channel(cluster.open_store(index))
        self.post = functools.partial(self.channel.post, f"rank{rank}")
        self.device = cluster.device(rank)
        store = dist.PrefixStore("job", self.channel.store)
        self.world = RealWorld(rank, cluster.ranks, gpus, cluster.gpus, store, self._backend_timeout())
        self.world.on_split, self.world.on_joined = self._claim, self._begin_audit
        self.world.on_refusal = lambda message: self.finish(JobError(message))
        self.world.on_rank_read = self.world.depends_on_rank
        self.variation = draws.variation = Variation(self.world.depends_on_rank)
        self.replay = Replay(self.run.witness, self.run.part_of(rank, cluster.ranks), self.variation)
        self.strategies = Strategies(self.run.strategy)
        self.announcements = Announcements(self.post, self.world.groups, self.strategies.cargo)
        self.world.making_group = self.announcements.making_group
        cargo = self.strategies.cargo
        self.states = States(self.post, self.announcements.counts, cargo.parameters)
        cargo.on_copy = lambda group, *copy: self.states.note_shard_copy(self.world.groups[group].id, *copy)
        if not self.run.timed:
            self.states.install()
        self.placement = FollowModel(self.device) if cluster.gpus else CpuForCuda()
        stand_ins.listener.refuse = self.world.refuse
        draws.rank = rank
        self.world.install()

    def _claim(self) -> None:
        """Tell the host which process is the rank: a script's command may have started others before it."""
        self._pid = os.getpid()
        dump = os.open(f"{self.stem}.stack", os.O_WRONLY | os.O_CREAT)
        faulthandler.register(DUMP_SIGNAL, dump, all_threads=False)
        Path(f"{self.stem}.pid").write_text(str(self._pid))

    def _begin_audit(self) -> None:
        self.post("joined", ranks_per_node=self.world.ranks_per_node)
        if self.cluster.gpus:
            torch.cuda.set_device(self.device)
            self.post("device", name=torch.cuda.get_device_name(self.device))
        self.auditor = Auditor(self._open_audit(), self.device, self.channel, self.post, self.rank)
        if not self.run.timed:
            self.announcements.install()
            self.auditor.install(self.program)
            self.auditor.compares_gradients = self.run.strategy == "ddp"
            self.strategies.on_joined()
            self.auditor.before_backward = self.states.before_backward
            self.states.digest = functools.partial(digest, self.auditor.audit, device=self.device)
            if self.replay.is_steered:
                self.program.clock.install()

    def _backend_timeout(self) -> timedelta:
        return timedelta(seconds=2 * self.run.timeout)  # The referee's comes first.

    def _open_audit(self) -> Audit:
        runtime = Runtime(find_runtime(cuda=bool(self.cluster.gpus)))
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
        def enter(_: Any, args: Any, kwargs: Any) -> None:
            if torch.is_grad_enabled() and not self.program.has_own_steps:  # A job makes its data up.
                self._post_batch((args, kwargs))
            self.announcements.last_forward = current_places()
            self.program.forward_depth += 1
            if torch.is_grad_enabled() and wrapper.require_backward_grad_sync:
                self.states.before_forward()
                self.program.on_arming()

        def leave(*_: Any) -> None:
            self.program.forward_depth -= 1

        if not self.run.timed:
            group = self.world.groups.get(wrapper.process_group)
            members = group.members if group and len(group.members) < self.cluster.ranks else ()
            self.auditor.watch(wrapper.module, members)
            self.states.note_wrap(wrapper, group.id if group else "")
            if not self.run.expects_graph_break:  # Or these would be what breaks the graph.
                wrapper.register_forward_pre_hook(enter, with_kwargs=True)
                wrapper.register_forward_hook(leave, always_call=True)
            self.program.on_wrap(wrapper.module)

    def _post_batch(self, inputs: Any) -> None:
        with unobserved():
            if tensors := [each for each in digests.tensors_of(inputs) if each.numel()]:
                self.post("batch", digest=digests.combined(*self.states.digest(tensors)))

    def discount(self, operations: int, samples: int) -> None:
        pass

    def note(self, gap: Gap) -> None:
        pass

    def trains(self, optimizer: Any) -> bool:
        known = self.auditor.parameters.by_tensor | self.strategies.cargo.parameters.by_tensor
        return any(id(tensor) in known for group in optimizer.param_groups for tensor in group["params"])

    def begin_training(self) -> None:
        seed, skipped = self.replay.begin_step()
        self.program.begin_step(skipped)
        self.program.reseed(seed if seed >= 0 else self.program.seed_for(0))
        if self.program.has_own_steps:
            self.auditor.clear_gradients()
        self.auditor.begin_step(self.replay.number)

    def end_step(self, error: BaseException | None = None, all_gradients: bool = True) -> None:
        self.replay.end_step()
        if error is not None:
            has_run_out = isinstance(error, StopIteration) and self.replay.steps_run > 1
            self.finish(None if has_run_out else error)
        self.auditor.end_step(all_gradients)
        extra = MAX_STEPS_UNAUDITED if self.auditor.is_behind and not self.program.has_own_steps else 0
        if self.replay.steps_run >= self.steps_wanted() + extra:
            self.finish()
        self.program.end_step()
        self.begin_training()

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
