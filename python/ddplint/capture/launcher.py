"""Captures each target in processes of its own, several at a time."""

from __future__ import annotations

import dataclasses
import functools
import gc
import os
import signal
import time
from pathlib import Path

import torch

from ddplint import overlay
from ddplint.capture import branches, processes, worker
from ddplint.capture.dependencies import dependencies
from ddplint.capture.explorer import Explorer, NeedsRealWeights
from ddplint.capture.job_output import last_output
from ddplint.capture.preload import preload
from ddplint.capture.protocol import RANKS, Job, JobError, NeedsSecondRank
from ddplint.capture.python_draws import PythonDraws
from ddplint.capture.ranks import Ranks


def capture_all(jobs: list[Job], folder: Path, timeout: float) -> None:
    """Leave `N.json` or `N.error` in `folder` for the Nth job."""
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    draws = PythonDraws()
    draws.install()
    preload([job.target for job in jobs])
    gc.freeze()
    running: dict[int, Path] = {}

    def wait() -> None:
        pid, status = os.wait()
        stem = running.pop(pid, None)
        if stem and status:
            message = f"this is a fault in ddplint: capture {processes.describe_end(status)}"
            stem.with_suffix(".error").write_text(message + last_output(stem))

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
    try:
        stem.with_suffix(".json").write_text(_capture(job, draws, time.monotonic() + timeout))
    except JobError as error:
        stem.with_suffix(".error").write_text(f"{error}{last_output(stem)}", errors="replace")


def _capture(job: Job, draws: PythonDraws, deadline: float) -> str:
    count = 1
    while True:
        os.ftruncate(1, 0)
        ranks = Ranks(count, deadline)
        if role := ranks.start():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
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
