"""The lines of other processes that led to this one, for a worker whose own file the launcher generated."""

from __future__ import annotations

import json
import os

from ddplint.observe.sites import Frame, here

VARIABLE = "DDPLINT_ORIGIN"
FRAMES = tuple(Frame(*fields) for fields in json.loads(os.environ.get(VARIABLE, "[]")))
"""Innermost first."""


def of_child() -> str:
    """The variable's value for a process that the caller starts."""
    return json.dumps([*here().frames, *FRAMES])
