"""Records which way each test of the rank's role goes, also before the step's lines are traced."""

from __future__ import annotations

import sys
from typing import Any

from ddplint.explore.protocol import Decision
from ddplint.observe.branches import LineTracer
from ddplint.observe.sites import Frame, here


class RoleTests:
    def __init__(self, tracer: LineTracer) -> None:
        self.tracer = tracer
        self._decisions: dict[Frame, Decision] = {}

    def note(self, value: Any, body_line: int) -> bool:
        outcome, site = bool(value), here(1).site
        if site not in self._decisions:
            self._decisions[site] = Decision(here(), "rank")
        self._decisions[site].outcomes.add(outcome)
        if sys.gettrace() is None:
            self.tracer.arcs[site.file][site.line, body_line if outcome else 0] += 1
        return outcome

    def take(self) -> dict[Frame, Decision]:
        taken, self._decisions = self._decisions, {}
        return taken
