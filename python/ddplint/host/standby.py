"""Under `--watch`, Python starts before the save that it is to check; see analyzer/support/sandbox.h.

The command makes `standby` before the start, and `saved` once it has found unchanged all that was read
meanwhile. It takes the answers only if this end has made `resumed`, and not `declined`.
"""

from __future__ import annotations

import math
import os
import time
from pathlib import Path

from ddplint.host import sandbox

POLL_SECONDS = 0.2
"""For the processes that only supervise: the wait can last for hours."""
_GATE_POLL_SECONDS = 0.03


def is_on() -> bool:
    return sandbox.has_marker("standby")


def is_waiting() -> bool:
    return is_on() and not sandbox.has_marker("saved")


def is_ready() -> bool:
    """Whether a process has got as far as it can without the save."""
    return sandbox.has_marker("ready")


def wait() -> None:
    _make("ready")
    while not sandbox.has_marker("saved"):
        time.sleep(_GATE_POLL_SECONDS)


def wanted_targets() -> list[str]:
    """After the save: those that the cache could not answer."""
    return _saved()[1:]


def postponed(deadline: float) -> float:
    """`--timeout` counts from the save."""
    if not is_on():
        return deadline
    return math.inf if is_waiting() else max(deadline, float(_saved()[0]))


def resume() -> None:
    _make("resumed")


def decline() -> None:
    """The command then starts anew."""
    _make("declined")


def is_declined() -> bool:
    return sandbox.has_marker("declined")


def _saved() -> list[str]:
    with sandbox.bypassed():
        return os.fsdecode(_file("saved").read_bytes()).split("\0")


def _make(name: str) -> None:
    with sandbox.bypassed():
        _file(name).touch()


def _file(name: str) -> Path:
    return sandbox.view().with_name(name)
