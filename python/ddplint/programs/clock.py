"""The clock that the user's code reads. It is made up, so that a report can be repeated.

Real ranks never read one time, so a reading counts as a draw: steered, it puts this rank far ahead.
"""

from __future__ import annotations

import datetime
import functools
import os
import sys
import time
from typing import Any

from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import is_user_code
from ddplint.patches import registry
from ddplint.programs.instrument import hooks

SECONDS_IN_STEP, SECONDS_IN_READING = 0.01, 1e-4
LEAD = 30 * 24 * 3600
"""Past any interval or limit that a script would set."""
MAX_SLEEP = 1.0
"""A rank may be waiting for a file of another's, so it does sleep a little."""
_READERS = ("time", "monotonic", "perf_counter")


class Clock:
    def __init__(self, variation: Variation) -> None:
        self.variation = variation
        self.lead = 0
        self._elapsed = 0.0
        self._starts = {name: getattr(time, name)() for name in _READERS}

    def install(self) -> None:
        reason = "each rank has a clock of its own"
        for name in _READERS:
            registry.wrap(f"time:{name}", functools.partial(self._read, name, 1), reason, binds=False)
            registry.wrap(f"time:{name}_ns", functools.partial(self._read, name, 10**9), reason, binds=False)
        registry.wrap("time:sleep", self._sleep, reason, binds=False)
        hooks.moment = self.moment

    def begin_step(self) -> None:
        self._elapsed += SECONDS_IN_STEP

    def moment(self, value: Any) -> Any:
        if not isinstance(value, datetime.datetime):
            return value
        return value + datetime.timedelta(seconds=self._starts["time"] + self._advance() - time.time())

    def _read(self, name: str, scale: int, real: Any) -> Any:
        value = real()
        if not is_user_code(sys._getframe(2).f_code.co_filename):
            return value
        return type(value)((self._starts[name] + self._advance()) * scale)

    def _advance(self) -> float:
        if self.variation.in_step:
            draw, steer = self.variation.draw(1, os.getpid)
            draw.source, draw.escapes = "clock", 1
            self.lead = LEAD if steer else self.lead
        self._elapsed += SECONDS_IN_READING
        return self._elapsed + self.lead

    def _sleep(self, sleep: Any, seconds: float) -> None:
        if is_user_code(sys._getframe(2).f_code.co_filename):
            self._elapsed += seconds
            seconds = min(seconds, MAX_SLEEP)
        sleep(seconds)
