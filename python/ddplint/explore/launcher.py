"""Captures each target in processes of its own, several at a time."""

from __future__ import annotations

import dataclasses
import functools
import gc
import os
import signal
from pathlib import Path

import torch

from ddplint.explore import worker
from ddplint.explore.explorer import Explorer, NeedsRealWeights
from ddplint.explore.protocol import RANKS, Job, NeedsSecondRank
from ddplint.explore.ranks import Ranks
from ddplint.host import overlay, processes, tasks
from ddplint.host.dependencies import dependencies
from ddplint.observe import branches
from ddplint.observe.python_draws import PythonDraws
from ddplint.patches import hub, saving
from ddplint.programs.preload import preload


def capture_all(jobs: list[Job], folder: Path, timeout: float) -> None:
    """The Nth job is the Nth task in `folder`."""
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    draws = PythonDraws()
    draws.install()
    hub.allow_reading()
    saving.install()
    preload([job.target for job in jobs])
    gc.freeze()
    gc.enable()

    def task(job: Job, stem: Path) -> tasks.Task:
        return tasks.Task(stem, functools.partial(_begin, job, stem, draws), timeout)

    every = [task(job, folder / str(index)) for index, job in enumerate(jobs)]
    tasks.run(every, at_once=len(os.sched_getaffinity(0)))


def _begin(job: Job, stem: Path, draws: PythonDraws, deadline: float) -> str:
    if job.overlay:
        overlay.install(job.overlay)
        branches.parse.cache_clear()
    dependencies.begin_job(stem.with_suffix(".reads"))
    return _capture(job, draws, deadline)


def _capture(job: Job, draws: PythonDraws, deadline: float) -> str:
    count = 1
    while True:
        os.ftruncate(1, 0)
        ranks = Ranks(count, deadline)
        if role := ranks.start():
            for number in (signal.SIGTERM, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            processes.end_after(functools.partial(worker.serve, job, *role, draws, alone=count == 1))
        try:
            ranks.collect()  # Each answers once it has built the job.
            return Explorer(ranks, may_use_real_weights=job.weights == "auto").explore().text()
        except NeedsSecondRank:
            count = RANKS
        except NeedsRealWeights:
            job = dataclasses.replace(job, weights="real")
        finally:
            ranks.close()
