"""Sees to it that no process outlives a run, whatever the job starts and however the command ends."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable

from ddplint.host import processes
from ddplint.host.descendants import adopt_orphans, end_descendants

_POLL_SECONDS = 0.02
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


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
