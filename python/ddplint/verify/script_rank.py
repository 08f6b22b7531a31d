"""One Python process of a script's command, under verify.

Where capture would fork into several ranks, it becomes the one that it was started for.
"""

from __future__ import annotations

import contextlib
import pickle
from typing import Any

from ddplint.explore.protocol import ShortEpoch
from ddplint.host import processes
from ddplint.job_error import JobError
from ddplint.patches import hub, stand_ins, weight_files
from ddplint.programs import workers
from ddplint.programs.script_process import ScriptProcess
from ddplint.programs.script_program import ScriptProgram
from ddplint.programs.settings import Settings
from ddplint.verify import compiling
from ddplint.verify.plan import SETTINGS
from ddplint.verify.rank import Rank
from ddplint.verify.wrappers import Wrappers


class AuditedScript(ScriptProcess):
    def __init__(self, settings: Settings) -> None:
        processes.end_with_parent()
        super().__init__(settings)
        plan, index, cluster, number = pickle.loads(settings.file(".request").read_bytes())
        stand_ins.install(has_gpus=bool(cluster.gpus))
        if not cluster.gpus:
            workers.install()  # Its pinning thread would look for the made-up GPU.
            weight_files.keep_real()
            stand_ins.leave_weights_out()
            hub.leave_weights_out()
        self.rank = rank = Rank(plan, index, cluster, number, settings.gpus, self.draws)
        rank.program = program = ScriptProgram(rank, watches_counters=rank.replay.jumps)
        for each in rank.run.short_epochs:
            short = ShortEpoch(each["real_length"], each["batches_per_step"], tuple(each["odd_batches"]))
            program.loaders.shortening[tuple(each["loader"])] = short
        program.loaders.evaluations.longer = tuple(rank.run.longer_evaluations)
        program.loaders.evaluations.longest_whole = rank.run.longest_whole_evaluation
        program.loaders.evaluations.shortest_cut = rank.run.shortest_cut_evaluation
        if program.loaders.shortening:
            program.loaders.install()
        self._own_flags: dict[str, bool] | None = None
        Wrappers(self._before_wrap, rank.watch)
        rank.strategies.install(program)
        if rank.run.compiles:
            compiling.turn_on(rank.placement, rank.run.expects_graph_break)
        rank.world.on_claim = self._become_rank
        self.start(rank.world)
        self._modes = contextlib.ExitStack()
        self._modes.enter_context(rank.placement)
        self._modes.enter_context(rank.replay.steering())
        self._modes.enter_context(rank.strategies.following())

    def _become_rank(self) -> None:
        self.claim()
        self.seed_as(self.rank.rank)

    def _before_wrap(self, options: dict[str, Any]) -> None:
        """The setting that is run replaces that of the first wrapper, and of all others that share it."""
        flags = {flag: bool(options.get(flag)) for flag in SETTINGS["default"]}
        self._own_flags = self._own_flags or flags
        if flags == self._own_flags:
            options.update(SETTINGS[self.rank.run.setting])
        self.rank.placement.place(options)

    def _finish_rank(self, error: BaseException | None) -> None:
        has_trained = error or self.rank.replay.steps_run
        self.rank.finish(error if has_trained else JobError("the script ended before it wrapped a model"))

    def _finish_other(self, error: BaseException | None) -> None:
        self._modes.close()
