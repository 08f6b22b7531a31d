"""One Python process of a script's command, under verify.

The script's launcher is followed in this process, as under capture. But where capture would fork into
both ranks, the process becomes the one rank that it was started for, in a real process group.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch.distributed as dist

from ddplint.job_error import JobError
from ddplint.observe.python_draws import PythonDraws
from ddplint.observe.sites import is_user_code
from ddplint.observe.variation import Variation
from ddplint.patches import hub, launchers, stand_ins, torch_private, weight_files
from ddplint.programs import seeds
from ddplint.programs.settings import VARIABLE, Settings
from ddplint.verify.plan import SETTINGS
from ddplint.verify.rank import Rank
from ddplint.verify.replay import seed_everything
from ddplint.verify.script_steps import ScriptSteps
from ddplint.verify.wrappers import Wrappers
from ddplint.world.cluster import Cluster
from ddplint.world.rank_identity import watch_rank


class _RealCluster(Cluster):
    def __init__(
        self, rank: Rank, gpus: int, claim: Callable[[], int], refuse: Callable[[str], NoReturn]
    ) -> None:
        super().__init__(rank.cluster.gpus or max(gpus, rank.cluster.ranks), claim, refuse)
        self._real = rank

    def describe(self, nodes: int, per_node: int) -> None:
        """However many ranks the command asks for, it gets those of verify."""
        ranks, gpus = self._real.cluster.ranks, self._real.cluster.gpus
        super().describe(1, ranks)
        self.gpus = min(gpus or ranks, ranks)

    def install(self) -> None:
        super().install()
        # Libraries ask so as to avoid what Gloo lacks, and a script to assert that it did its part.
        dist.get_backend = lambda group=None: (
            self._backend if is_user_code(sys._getframe(1).f_code.co_filename) else self._real.cluster.backend
        )

    def _init_process_group(self, backend: str | None = None, *args: Any, **kwargs: Any) -> None:
        self._backend = str(backend or "nccl")
        self.become_ranks()
        if not dist.is_initialized():
            self._real.join_group()


class ScriptRank:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        plan, index, real, number = pickle.loads(settings.file(".request").read_bytes())
        draws = PythonDraws()
        draws.install()
        draws.rank, draws.variation = number, Variation(self._on_rank_dependence)
        self.rank = rank = Rank(plan, index, real, number, draws.variation)
        self.cluster = _RealCluster(rank, settings.gpus, self._claim, self._refuse)
        self.steps = ScriptSteps(rank)
        self._own_flags: dict[str, bool] | None = None
        Wrappers(self._before_wrap, self.steps.watch)

        self.cluster.install()
        dist.destroy_process_group = lambda group=None: None  # The last audit is still to come.
        watch_rank(draws.variation)
        launchers.install(self.cluster)
        if real.gpus:
            hub.install()
        else:
            torch_private.load_in_process()  # Its pinning thread would look for the made-up GPU.
            weight_files.keep_real()
            stand_ins.install(self.cluster, lambda note: None)
        seed_everything(0)
        self._first_states = seeds.random_states()
        self._modes = contextlib.ExitStack()
        self._modes.enter_context(rank.placement)
        self._modes.enter_context(rank.replay.steering())

    def _on_rank_dependence(self, _: object) -> None:
        if self.cluster.is_described():
            self.cluster.become_ranks()

    def _claim(self) -> int:
        try:
            self.settings.file(".claimed").touch(exist_ok=False)
        except FileExistsError:  # The command started several ranks itself, and another one stands for it.
            while True:
                signal.pause()
        del os.environ[VARIABLE]  # What a rank starts is none of our business.
        self.rank.claim()
        seeds.reseed(self.rank.rank, self._first_states)
        return self.rank.rank

    def _refuse(self, message: str) -> NoReturn:
        self.cluster.become_ranks()
        self.rank.finish(JobError(message))

    def _before_wrap(self, options: dict[str, Any]) -> None:
        """The setting that is run replaces that of the first wrapper, and of all others that share it."""
        flags = {flag: bool(options.get(flag)) for flag in SETTINGS["default"]}
        self._own_flags = self._own_flags or flags
        if flags == self._own_flags:
            options.update(SETTINGS[self.rank.run.setting])
        self.rank.placement.place(options)

    def finish(self, error: BaseException | None) -> None:
        """The program has ended. This returns only in a process that never became the rank."""
        if isinstance(error, SystemExit) and not error.code:
            error = None
        if self.cluster.rank is not None:
            trained = error or self.rank.replay.steps_run
            self.rank.finish(error if trained else JobError("the script ended before it wrapped a model"))
        self._modes.close()
