"""Turns each rank's process into its own copy of a script's command, all in one sandbox."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable
from pathlib import Path

from ddplint.host import isolation
from ddplint.programs.command import launch_command
from ddplint.programs.settings import Settings
from ddplint.verify.cluster import Cluster
from ddplint.verify.plan import Plan

_SANDBOX_LIBRARY = "libddplint_sandbox.so"
_RANK_CLASS = "ddplint.verify.script_rank:ScriptRank"
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def prepare(plan: Plan, index: int, cluster: Cluster) -> Callable[[int], None]:
    """The result starts a rank. script_rank.py takes over in each Python of its command."""
    run, folder = plan.runs[index], cluster.run_folder(index)
    command, gpus = launch_command(run.target)
    library = next(path for each in plan.library_folders if (path := Path(each, _SANDBOX_LIBRARY)).exists())
    shared = isolation.isolated_environment(folder, library)

    def start(rank: int) -> None:
        stem = cluster.stem(index, rank)
        stem.with_suffix(".request").write_bytes(pickle.dumps((plan, index, cluster, rank)))
        settings = Settings(str(stem), gpus, time.monotonic() + run.timeout, False, run.overlay, _RANK_CLASS)
        environment = shared | settings.variables(shared)
        if cluster.gpus:  # Capture hides them.
            del environment[_VISIBLE_GPUS]
            environment = shared | environment
        # The script's own launcher sets the variables that tell the ranks apart.
        environment |= {
            k: v for k, v in cluster.environment(rank).items() if k.startswith(("NCCL_", "GLOO_"))
        }
        isolation.forbid_other_writes(folder)
        os.execvpe(command[0], command, environment)

    return start
