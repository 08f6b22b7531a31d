"""One Python process of the command, with every stand-in and observer in place."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
from typing import NoReturn

import torch

from ddplint.explore import schedule
from ddplint.host import isolation, processes
from ddplint.job_error import JobError
from ddplint.observe.python_draws import PythonDraws
from ddplint.observe.script_session import ScriptSession
from ddplint.patches import launchers, stand_ins, threads
from ddplint.programs import errors, seeds
from ddplint.programs.settings import VARIABLE, Settings
from ddplint.world.cluster import Cluster
from ddplint.world.rank_identity import watch_rank


class ScriptProcess:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        torch.set_num_threads(1)
        self.draws = PythonDraws()
        self.draws.install()
        self.cluster = Cluster(settings.gpus, self._split, self.refuse)
        self.session = session = ScriptSession(settings.hollow, self.draws, self._on_rank_dependence)
        self.cluster.install()
        watch_rank(session.variation)
        launchers.install(self.cluster)
        stand_ins.install(self.cluster, session.recorder.remark)
        for caveat in isolation.caveats():
            session.recorder.remark(caveat)
        threads.install()
        session.seed(0)
        self._first_state = seeds.random_states()
        self._modes = contextlib.ExitStack()
        self._modes.enter_context(session.values)
        self._modes.enter_context(session.calls)

    def _on_rank_dependence(self, _: object) -> None:
        if self.cluster.is_described():
            self.cluster.become_ranks()

    def _split(self) -> int:
        """Stay as the explorer. Only the ranks that it forks return, each with its number."""
        try:
            self.settings.file(".claimed").touch(exist_ok=False)
        except FileExistsError:  # The command started several ranks itself, and another one explores.
            while True:
                signal.pause()
        del os.environ[VARIABLE]  # What a rank starts is none of our business.
        processes.flush_output()
        gc.freeze()  # A collection in a fork would touch, and so copy, every page.
        rank, link, shortening = schedule.explore(self.settings)
        self.draws.rank = rank
        self.session.become_rank(rank, link, shortening, self._first_state)
        return rank

    def refuse(self, message: str) -> NoReturn:
        """End the check at once: the script could catch an exception."""
        if self.session.link:
            self.session.link.ask("failed", message)
        schedule.conclude(self.settings, ".error", message)

    def finish(self, error: BaseException | None) -> None:
        """The program has ended. This returns only in a process that never became a rank."""
        if isinstance(error, SystemExit) and not error.code:
            error = None
        if self.session.link:
            self.session.finish(error)
        self._modes.close()
        if isinstance(error, JobError):
            self.refuse(str(error))
        if error is not None and not self.settings.file(".error").exists():
            self.settings.file(".error").write_text(errors.explain(error), errors="replace")
