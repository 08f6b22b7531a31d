"""Sees to it that no process outlives a run, whatever the job starts and however the command ends."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ddplint.capture import processes

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.02
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def adopt_orphans() -> None:
    """A descendant whose parent dies becomes this process's child, even if it has left the session."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def process_status(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat from the state on; none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []


def end_descendants() -> None:
    """Needs `adopt_orphans`: each generation that is killed hands over the next."""
    own = [str(os.getpid())]
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # Raises once no child is left.
            children = [int(p) for p in os.listdir("/proc") if p.isdigit() and process_status(p)[1:2] == own]
            for pid in children:
                os.kill(pid, signal.SIGKILL)
            for pid in children:
                os.waitpid(pid, 0)


def guard(work: Callable[[], None]) -> int:
    """Run `work` in a child, and clean up after it. This process stays too small to be killed for memory."""
    stops = []
    adopt_orphans()

    def detached() -> None:
        os.setpgid(0, 0)  # Out of reach of the terminal's Ctrl-C, which is handled here.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        work()

    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: stops.append(number))
    processes.end_with_parent(signal.SIGTERM)
    child, ended, status = processes.fork(detached), 0, 0
    while not (ended or stops):
        time.sleep(_POLL_SECONDS)
        ended, status = os.waitpid(child, os.WNOHANG)
    end_descendants()
    if ended and status:
        print(f"the process that starts the ranks {processes.describe_end(status)}", file=sys.stderr)
    return 0 if ended and not status else 1
