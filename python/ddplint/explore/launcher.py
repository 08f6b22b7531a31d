"""Captures each target in processes of its own, several at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from ddplint.explore import worker
from ddplint.explore.explorer import Explorer, NeedsRealWeights
from ddplint.explore.protocol import OUT_OF_TIME, RANKS, Job, NeedsSecondRank
from ddplint.explore.ranks import Ranks
from ddplint.host import overlay, processes
from ddplint.host.dependencies import dependencies
from ddplint.host.job_output import last_output, limit_output
from ddplint.job_error import JobError
from ddplint.observe import branches
from ddplint.observe.python_draws import PythonDraws
from ddplint.patches.saving import checkpoints
from ddplint.programs.preload import preload

_WATCH_SECONDS = 0.25


def capture_all(jobs: list[Job], folder: Path, timeout: float) -> None:
    """Leave `N.json` or `N.error` in `folder` for the Nth job."""
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    draws = PythonDraws()
    draws.install()
    checkpoints.install()
    preload([job.target for job in jobs])
    gc.freeze()
    gc.enable()
    running: dict[int, Path] = {}

    def wait() -> None:
        pid, status = os.wait()
        stem = running.pop(pid, None)
        if stem and status:
            blame = "" if os.WIFSIGNALED(status) else "this is a fault in ddplint: "
            message = f"{blame}the capture {processes.describe_end(status)}{last_output(stem)}"
            stem.with_suffix(".error").write_text(message, errors="replace")

    for index, job in enumerate(jobs):
        while len(running) >= len(os.sched_getaffinity(0)):
            wait()
        stem = folder / str(index)
        running[processes.fork(functools.partial(_capture_to_file, job, stem, draws, timeout))] = stem
    while running:
        wait()


def _capture_to_file(job: Job, stem: Path, draws: PythonDraws, timeout: float) -> None:
    log = os.open(stem.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # So that, if the launcher dies, the ranks are closed with whatever they started.
    processes.end_with_parent(signal.SIGTERM)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if job.overlay:
        overlay.install(job.overlay)
        branches.parse.cache_clear()
    dependencies.begin_job(stem.with_suffix(".reads"))
    deadline = time.monotonic() + timeout
    try:
        with _watching(deadline):
            graph = _capture(job, draws, deadline)
        stem.with_suffix(".json").write_text(graph)
    except JobError as error:
        stem.with_suffix(".error").write_text(f"{error}{last_output(stem)}", errors="replace")


@contextlib.contextmanager
def _watching(deadline: float) -> Iterator[None]:
    """By a timer, because a job can make any call here wait, as by closing its end of the channel."""

    def look(*_: object) -> None:
        limit_output(1)
        if time.monotonic() > deadline:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise JobError(OUT_OF_TIME)

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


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
