"""A rank of a job function or an archive: builds it, wraps it and runs its steps."""

from __future__ import annotations

from typing import Any, NoReturn

from torch import nn

from ddplint.explore.protocol import Job
from ddplint.host import overlay
from ddplint.observe.draws.python_draws import PythonDraws
from ddplint.programs import archive, sharded_job
from ddplint.programs import job as job_loader
from ddplint.programs.job_program import JobProgram
from ddplint.programs.seeds import seed_everything
from ddplint.verify.cluster import Cluster
from ddplint.verify.plan import Plan
from ddplint.verify.rank import Rank
from ddplint.verify.timing import time_settings
from ddplint.verify.wrappers import Wrappers


def run_job(plan: Plan, index: int, cluster: Cluster, draws: PythonDraws, number: int) -> NoReturn:
    rank = Rank(plan, index, cluster, number, cluster.local_ranks, draws)
    rank.program = program = JobProgram(rank, number, watches_counters=rank.replay.jumps)
    try:
        rank.strategies.install(program)
        rank.world.join_for_job()
        if rank.run.overlay:
            overlay.install(rank.run.overlay)
        wrappers = Wrappers(rank.placement.place, rank.watch)
        with rank.placement:
            model, step = _load(rank)
            wrapper: Any = model
            if rank.run.sharding:
                wrapper, step = sharded_job.shard(model, step, rank.run.sharding)
            elif rank.run.strategy == "ddp":
                wrapper = wrappers.wrap(model, rank.run.setting)
            if not rank.run.timed:
                with rank.replay.steering(), rank.strategies.following():
                    program.run(wrapper, step)
            rank.post("step", number=1)
            rank.post("timed", **time_settings(wrappers, wrapper, step, rank.device, rank.run.steps))
    except (Exception, SystemExit) as error:
        rank.finish(error)
    rank.finish()


def _load(rank: Rank) -> tuple[nn.Module, job_loader.Step]:
    seed_everything(0)
    if rank.run.kind == "archive":
        return archive.load(rank.run, rank.device)
    job = Job(rank.run.target, "real", tuple(rank.run.loss))
    model, step = job_loader.load(job, lambda: seed_everything(0))
    if getattr(step, "__module__", "") != job_loader.__name__:
        return model, step
    # Example inputs are the same on every rank, which would hide a gradient that is not averaged.
    return model, lambda wrapper: step(wrapper) * (1 + rank.rank)
