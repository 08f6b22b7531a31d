"""The one launcher: runs each job, script and run of verify in a fork with a view of its own.

A task leaves STEM.json or STEM.error, and its output in STEM.log; analyzer/support/sandbox.h reads
them. Its process group is ended with it. Whatever left that group is ended by the command's keeper.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from ddplint.host import interim, isolation, processes, sandbox, standby
from ddplint.host.job_output import last_output, limit_output
from ddplint.job_error import JobError

SECONDS_TO_CONCLUDE = 30
"""The grace of an explorer, which stops by itself and then writes what it has found."""
_POLL_SECONDS = 0.005
_SECONDS_TO_DIE = 10


@dataclasses.dataclass(frozen=True)
class Task:
    stem: Path
    work: Callable[[float], str]
    """Gets its deadline on the clock of `time.monotonic`. Returns the answer, or raises JobError."""
    timeout: float
    grace: float = 2
    """The seconds past its deadline in which it may still say how far it got."""

    def file(self, suffix: str) -> Path:
        return self.stem.with_suffix(suffix)


def prepare() -> None:
    """The first thing that a launcher does."""
    sandbox.require()
    isolation.switch_trackers_off()
    warnings.simplefilter("ignore")
    if sys.path[0] == os.getcwd():  # The user's own `random.py` must not stand in for the library's.
        del sys.path[0]


def run(tasks: Sequence[Task], at_once: int = 1) -> None:
    waiting, running = list(reversed(tasks)), list[_Running]()
    while waiting or running:
        while waiting and interim.is_interrupted():
            waiting.pop().file(".error").write_text("interrupted")
        while waiting and len(running) < at_once:
            running.append(_Running(waiting.pop(), running))
        time.sleep(standby.POLL_SECONDS if standby.is_waiting() else _POLL_SECONDS)
        running = [each for each in running if not each.is_over()]


class _Running:
    def __init__(self, task: Task, others: Sequence[_Running]) -> None:
        self._task, self._deadline = task, time.monotonic() + task.timeout
        self._log = os.open(task.file(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._pid = processes.fork(functools.partial(self._work, others))

    def _work(self, others: Sequence[_Running]) -> None:
        os.setpgid(0, 0)
        os.dup2(self._log, 1)
        os.dup2(self._log, 2)
        for each in (self, *others):
            os.close(each._log)
        sandbox.enter_new_view(self._task.file(".view"))
        try:
            self._leave(".json", self._task.work(self._deadline))
        except JobError as error:
            self._fail(str(error))

    def is_over(self) -> bool:
        limit_output(self._log)
        ended, status = os.waitpid(self._pid, os.WNOHANG)
        if not ended and time.monotonic() < standby.postponed(self._deadline) + self._task.grace:
            return False
        if not ended:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._fail("the job did not finish in time; --timeout sets the limit")
        elif status:
            blame = "" if os.WIFSIGNALED(status) else "this is a fault in ddplint: "
            self._fail(f"{blame}the process that runs the job {processes.describe_end(status)}")
        self._end_group()
        os.close(self._log)
        return True

    def _end_group(self) -> None:
        """Waits, since the next task may need the ports and the GPU memory that these hold."""
        given_up = time.monotonic() + _SECONDS_TO_DIE
        with contextlib.suppress(OSError):
            while time.monotonic() < given_up:
                os.killpg(self._pid, signal.SIGKILL)
                time.sleep(_POLL_SECONDS)

    def _fail(self, message: str) -> None:
        self._leave(".error", message + last_output(self._task.stem))

    def _leave(self, suffix: str, text: str) -> None:
        self._task.file(suffix).write_bytes(text.encode(errors="replace"))
