"""A process of a script's command, under capture. The first to ask for its rank becomes the explorer."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from typing import Any, NoReturn

import torch

from ddplint.explore import scheduler
from ddplint.explore.one_pass import SCRIPT
from ddplint.explore.protocol import Layout
from ddplint.host import processes
from ddplint.job_error import JobError, NothingTrained
from ddplint.observe.session import Session
from ddplint.patches import hub, launchers, stand_ins, torch_private
from ddplint.programs import errors, instrument
from ddplint.programs.instrument import hooks
from ddplint.programs.script_process import ScriptProcess
from ddplint.programs.script_program import ScriptProgram
from ddplint.programs.settings import Settings
from ddplint.world.suspects import Suspects


class RecordedScript(ScriptProcess):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        torch.set_num_threads(1)
        stand_ins.install()
        stand_ins.leave_weights_out()
        hub.leave_weights_out()
        self.session = Session(settings.gpus, settings.hollow, self.draws, self._explore, self._give_up)
        self.program = ScriptProgram(self.session)
        self.program.loaders.install()
        self.session.install(self.program)
        self.start(self.session.world)
        hooks.loop = self._enter_loop
        hooks.role, hooks.rank = self.session.roles.note, Suspects(self.session.world).follow
        self.world.on_split = self.session.get_ready

    def _enter_loop(self, iterable: Any) -> Any:
        """A rank may never come to a forward, so the trace begins with the first loop too."""
        if self.program.is_training and not self.session.has_trained and not self.program.loaders.fetching:
            self.session.trace()
        return self.program.loops.enter(iterable, sys._getframe(1))

    def _explore(self, layout: Layout) -> scheduler.Assignment:
        """Only the ranks that it forks return."""
        self.claim()
        _import_ahead()
        processes.flush_output()
        gc.freeze()  # A collection in a fork would touch, and so copy, every page.
        try:
            result = scheduler.explore(SCRIPT, layout, torch.__version__, self.settings.deadline)
        except NothingTrained as error:
            self.settings.file(".idle").write_text(str(error), errors="replace")
            self._end_launch(goes_on=True)
        except JobError as error:
            self._give_up(str(error))
        except Exception as error:
            self._give_up(errors.own_fault(error).text)
        if isinstance(result, scheduler.Explored):
            with self.settings.file(".json").open("a", errors="replace") as graphs:
                print(result.graph, file=graphs)
            self._end_launch(result.has_ended)
        self.program.loaders.shortening = result.shortening
        self.program.loaders.evaluations.longer = result.layout.longer_evaluations
        self.program.loaders.evaluations.longest_whole = result.layout.longest_whole_evaluation
        self.program.loaders.evaluations.shortest_cut = result.layout.shortest_cut_evaluation
        self.seed_as(result.layout.ranks[result.position])
        return result

    def _end_launch(self, goes_on: bool) -> NoReturn:
        """The command goes on as if its ranks had ended, since it may launch again."""
        is_whole_command = os.getsid(0) == os.getpid() and not self.world.is_spawning
        if not goes_on or is_whole_command:
            self.settings.file(".done").touch()
            os._exit(0)
        self.release()
        if self.world.is_spawning:
            raise launchers.LaunchOver
        os._exit(0)

    def _give_up(self, message: str) -> NoReturn:
        self.settings.file(".error").write_text(message, errors="replace")
        self._end_launch(goes_on=False)

    def _finish_rank(self, error: BaseException | None) -> None:
        where = "its first backward" if self.program.is_training else "it wrapped a model or ran a backward"
        idle = "" if self.session.has_trained else f"the script ended before {where}"
        try:
            self.session.stop(error, idle)
        except Exception as fault:  # None of the script's code is left to run.
            self.world.refuse(errors.own_fault(fault).text)

    def _finish_other(self, error: BaseException | None) -> None:
        self.session.modes.close()
        if isinstance(error, JobError):
            self._give_up(str(error))
        if error is not None and not self.settings.file(".error").exists():
            self.settings.file(".error").write_text(errors.describe(error, "script").text, errors="replace")


def _import_ahead() -> None:
    """Once, what each rank would spend seconds on in each pass."""
    for word, module in torch_private.SLOW_IMPORTS.items():
        if instrument.is_mentioned(f".{word}(") or instrument.is_mentioned(f"import {word}"):
            importlib.import_module(module)
    if not sys.modules.keys().isdisjoint(torch_private.USING_COMPILER):
        importlib.import_module(torch_private.COMPILER)
