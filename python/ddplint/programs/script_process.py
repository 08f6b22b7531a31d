"""One Python process of a script's command, whichever observer and world it has."""

from __future__ import annotations

import argparse
import os
import time
from abc import ABC, abstractmethod

from ddplint.observe.draws.python_draws import PythonDraws
from ddplint.patches import launchers
from ddplint.programs import head_start, instrument, seeds
from ddplint.programs.settings import VARIABLE, Settings
from ddplint.world.world import World

_POLL_SECONDS = 0.05


class ScriptProcess(ABC):
    """It follows the script's launcher by itself, and becomes a rank when the script asks which it is."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.draws = PythonDraws()
        self.draws.install()

    def start(self, world: World) -> None:
        self.world = world
        launchers.install(world, self.finish)
        instrument.install()
        seeds.seed_everything(0)
        self._first_states = seeds.random_states()

    def claim(self) -> None:
        """Returns in only one of the processes, if the command starts several ranks itself."""
        head_start.wait()
        try:
            self.settings.file(".claimed").touch(exist_ok=False)
        except FileExistsError:
            while self.settings.file(".claimed").exists():
                time.sleep(_POLL_SECONDS)
            os._exit(0)
        self._variable = os.environ.pop(VARIABLE)  # What a rank starts is none of our business.

    def release(self) -> None:
        os.environ[VARIABLE] = self._variable
        self.settings.file(".claimed").unlink()

    def seed_as(self, rank: int) -> None:
        """The generators that the script has not seeded differ by rank."""
        self.draws.rank = rank
        seeds.reseed(rank, self._first_states)

    def finish(self, error: BaseException | None) -> None:
        """The program has ended. This returns only in a process that never became a rank."""
        if isinstance(error, SystemExit) and not error.code:
            error = None
        elif isinstance(error, SystemExit) and isinstance(error.code, int):
            # Hydra, for one, prints an error and exits in its place. What argparse prints says more.
            handled = error.__context__
            if isinstance(handled, Exception) and not isinstance(handled, argparse.ArgumentError):
                error = handled
        if self.world.rank is not None:
            self._finish_rank(error)
        self._finish_other(error)

    @abstractmethod
    def _finish_rank(self, error: BaseException | None) -> None: ...

    @abstractmethod
    def _finish_other(self, error: BaseException | None) -> None: ...
