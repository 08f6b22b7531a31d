"""A rank of a job function or an archive: builds it, wraps it and runs its steps."""

from __future__ import annotations

import zlib
from typing import Any, NoReturn

import torch.distributed as dist
from torch import nn

from ddplint.explore.protocol import Job
from ddplint.host import overlay
from ddplint.observe.python_draws import PythonDraws
from ddplint.observe.session import backward
from ddplint.observe.variation import Variation
from ddplint.programs import archive
from ddplint.programs import job as job_loader
from ddplint.programs.counters import Counters
from ddplint.verify.cluster import Cluster
from ddplint.verify.plan import Plan
from ddplint.verify.rank import Rank
from ddplint.verify.replay import seed_everything
from ddplint.verify.timing import time_settings
from ddplint.verify.wrappers import Wrappers


def run_job(plan: Plan, index: int, cluster: Cluster, draws: PythonDraws, number: int) -> NoReturn:
    draws.rank, draws.variation = number, Variation(lambda _: None)
    rank = Rank(plan, index, cluster, number, draws.variation)
    rank.claim()
    try:
        rank.join_group()
        dist.init_process_group = lambda *args, **kwargs: None  # The job may expect to make the group itself.
        _train(rank)
    except (Exception, SystemExit) as error:
        rank.finish(error)
    rank.finish()


def _train(rank: Rank) -> None:
    if rank.run.overlay:
        overlay.install(rank.run.overlay)
    wrappers = Wrappers(rank.placement.place, rank.watch)
    with rank.placement:
        model, step = _load(rank)
        wrapper = wrappers.wrap(model, rank.run.setting)
        if rank.run.timed:
            rank.post("step", number=1)
            rank.post("timed", **time_settings(wrappers, wrapper, step, rank.device, rank.run.steps))
        else:
            with rank.replay.steering():
                _run_steps(rank, wrapper, step)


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


def _run_steps(rank: Rank, wrapper: Any, step: job_loader.Step) -> None:
    replay, auditor = rank.replay, rank.auditor
    counters = Counters([wrapper.module, step], replay.variation) if replay.jumps else None
    while replay.steps_run < rank.steps_wanted():
        seed, skipped = replay.begin_step()
        seed_everything(seed if seed >= 0 else zlib.crc32(f"{rank.rank}/{replay.number - 1}/0".encode()))
        if counters:
            counters.begin_step(skipped)
        auditor.clear_gradients()
        auditor.begin_step(replay.number)
        try:
            backward(step(wrapper))
        except StopIteration:
            if replay.steps_run == 1:
                raise
            return  # Its data has run out.
        finally:
            replay.end_step()
        if counters:
            counters.end_step()
        auditor.end_step()
