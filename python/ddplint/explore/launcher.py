"""Captures each target in processes of its own, several at a time."""

from __future__ import annotations

import functools
import gc
import os
from pathlib import Path

import torch

from ddplint.explore import scheduler
from ddplint.explore.one_pass import JOB
from ddplint.explore.protocol import Job, Layout
from ddplint.host import overlay, processes, standby, tasks
from ddplint.host.dependencies import dependencies
from ddplint.observe import branches, job_rank
from ddplint.observe.draws.python_draws import PythonDraws
from ddplint.patches import stand_ins
from ddplint.programs import head_start
from ddplint.programs.preload import import_all, imports_ahead, preload, preload_sharding


def capture_all(jobs: list[Job], folder: Path, timeout: float) -> None:
    """The Nth job is the Nth task in `folder`."""
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    draws = PythonDraws()
    draws.install()
    stand_ins.install()
    if standby.is_on():
        jobs = _stand_by(jobs)
    preload([job.target for job in jobs])
    preload_sharding({job.sharding for job in jobs})
    gc.freeze()
    gc.enable()

    def task(job: Job, stem: Path) -> tasks.Task:
        return tasks.Task(
            stem, functools.partial(_begin, job, stem, draws), timeout, tasks.SECONDS_TO_CONCLUDE
        )

    every = [task(job, folder / str(index)) for index, job in enumerate(jobs)]
    tasks.run(every, at_once=len(os.sched_getaffinity(0)))


def _stand_by(jobs: list[Job]) -> list[Job]:
    """Returns at the save, with the jobs to run: none if the wrong libraries have been imported."""
    by_target = {job.target: job for job in jobs}
    imports, still_lead = head_start.look_ahead(functools.partial(imports_ahead, list(by_target)))
    import_all(imports)
    preload_sharding({job.sharding for job in jobs})
    standby.wait()
    if not still_lead():
        return []
    standby.resume()
    return [by_target[target] for target in standby.wanted_targets()]


def _begin(job: Job, stem: Path, draws: PythonDraws, deadline: float) -> str:
    if job.overlay:
        overlay.install(job.overlay)
        branches.parse.cache_clear()
    dependencies.begin_job(stem.with_suffix(".reads"))
    alone = Layout(size=2, ranks_per_node=2, ranks=(0,))
    result = scheduler.explore(JOB, alone, torch.__version__, deadline, job.weights == "auto")
    if isinstance(result, scheduler.Explored):
        return result.graph
    processes.end_after(functools.partial(job_rank.serve, job, result, draws))
