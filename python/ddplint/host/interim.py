"""What a task and the command tell each other before the answer; see analyzer/support/sandbox.h."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from ddplint.host import sandbox


def is_interrupted() -> bool:
    """The user has pressed Ctrl-C, and waits for what has been found so far."""
    return sandbox.has_marker("interrupted")


def announce(activity: str) -> None:
    """For the progress line. A task that does this promises to heed `is_interrupted`."""
    _leave(".status", activity)


def offer_preview(graph: Callable[[], str]) -> None:
    """The graph so far, if the command shows early findings."""
    if sandbox.has_marker("wants-previews"):
        _leave(".preview", graph())


def _leave(suffix: str, text: str) -> None:
    aside = sandbox.view().with_suffix(".aside")
    with sandbox.bypassed(), contextlib.suppress(OSError):  # A full disk is reported with the answer.
        aside.write_text(text, errors="replace")
        aside.replace(aside.with_suffix(suffix))
