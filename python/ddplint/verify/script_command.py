"""Turns each rank's process into its own copy of a script's command, all in one view of the files."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable

from ddplint.host import isolation
from ddplint.programs.command import launch_command
from ddplint.programs.settings import Settings
from ddplint.verify.cluster import Cluster
from ddplint.verify.plan import Plan

_RANK_CLASS = "ddplint.verify.script_rank:AuditedScript"
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def prepare(plan: Plan, index: int, cluster: Cluster, deadline: float) -> Callable[[int], None]:
    """The result starts a rank. script_rank.py takes over in each Python of its command."""
    run = plan.runs[index]
    command, gpus = launch_command(run.target)
    shared = isolation.command_environment()

    def start(rank: int) -> None:
        stem = cluster.stem(index, rank)
        stem.with_suffix(".request").write_bytes(pickle.dumps((plan, index, cluster, rank)))
        settings = Settings(str(stem), gpus, deadline, False, run.overlay, _RANK_CLASS)
        environment = shared | settings.variables(shared)
        if cluster.gpus:  # Capture hides them.
            del environment[_VISIBLE_GPUS]
            environment = shared | environment
        # The script's own launcher sets the variables that tell the ranks apart.
        environment |= {
            k: v for k, v in cluster.environment(rank).items() if k.startswith(("NCCL_", "GLOO_"))
        }
        os.execvpe(command[0], command, environment)

    return start
