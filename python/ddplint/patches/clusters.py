"""Lets the one task that a cluster's launcher has started here stand for all the ranks."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from ddplint.patches import registry
from ddplint.world.world import World


class Launcher(NamedTuple):
    """The names of its variables."""

    in_task: str
    """Set only in a task."""
    tasks: str
    nodes: str
    gpus: str
    rank: str
    local_rank: str
    node: str


def _launcher(prefix: str, names: str) -> Launcher:
    return Launcher(*(prefix + name for name in names.split()))


LAUNCHERS = (
    _launcher("SLURM_", "STEP_ID NTASKS NNODES GPUS_ON_NODE PROCID LOCALID NODEID"),
    _launcher("SUBMITIT_LOCAL_", "LOCALID NTASKS JOB_NUM_NODES GPUS GLOBALRANK LOCALID NODEID"),
)


def install(world: World) -> None:
    launcher = next((each for each in LAUNCHERS if each.in_task in os.environ), None)
    if launcher is None:
        return
    tasks, nodes = int(os.environ[launcher.tasks]), int(os.environ.get(launcher.nodes, 1))
    gpus = int(os.environ.get(launcher.gpus, 0))
    if tasks == 1 or (tasks == nodes and gpus != 1):  # Each task goes on to start the ranks of its node.
        world.set_gpus(gpus or world.ranks_per_node)
        return
    world.describe(nodes, tasks // nodes)
    names = (launcher.rank, launcher.local_rank, launcher.node)

    def get_variable(get: Any, environment: Any, name: str) -> Any:
        if name not in names:
            return get(environment, name)
        environment.get("RANK")  # Reading it makes this process a rank.
        node, local_rank = divmod(world.rank or 0, world.ranks_per_node)
        return str((world.rank or 0, local_rank, node)[names.index(name)])

    registry.wrap("os:_Environ.__getitem__", get_variable, "a cluster's variables tell ranks apart too")
