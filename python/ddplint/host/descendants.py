"""Ends every process that this one has started, however deep and whatever session it is in."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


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
