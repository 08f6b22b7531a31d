"""Follows torch's launchers into the program that they would start, without starting any process."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ddplint.patches import clusters, registry
from ddplint.programs import head_start, origin
from ddplint.programs import script as program
from ddplint.world.world import World

_LOCAL_RANK = "${local_rank}"
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", *(launcher.rank for launcher in clusters.LAUNCHERS))


class LaunchOver(BaseException):
    """The ranks that `spawn` stands for have ended."""


def install(world: World, finish: Callable[[None], None]) -> None:
    def launch_agent(config: Any, entrypoint: Any, arguments: list[Any], **_: Any) -> None:
        world.describe(config.max_nodes, config.nproc_per_node)
        if callable(entrypoint):
            entrypoint(*arguments)
        else:
            _start(world, [entrypoint, *arguments])
        raise SystemExit(0)  # What follows in a launcher is not a rank's work.

    def spawn(fn: Callable[..., Any], args: Any = (), nprocs: int = 1, *rest: Any, **kwargs: Any) -> Any:
        world.set_gpus(max(world.ranks_per_node, nprocs))
        try:
            rank = world.become_rank(spawned=nprocs)
        except LaunchOver:
            return SimpleNamespace(join=lambda *_, **__: True, processes=[], pids=list)
        fn(rank, *args)
        finish(None)  # Without unwinding, which would run the parent's clean-up in every rank.
        raise SystemExit(0)

    def start_subprocess(original: Any, process: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
        variables = kwargs.get("env") or {}
        is_other_rank = any(variables.get(name, "0") != "0" for name in _RANK_VARIABLES)
        # The explorer runs those. The ranks may have been forked just as the script was about to start them.
        if is_other_rank and (world.rank in (None, 0) or _may_start_ranks(world)):
            args, rest, kwargs = ["true"], (), {}
        elif world.rank is None:
            os.environ[origin.VARIABLE] = origin.of_child()
            if variables:
                kwargs["env"] = {**variables, origin.VARIABLE: os.environ[origin.VARIABLE]}
        original(process, args, *rest, **kwargs)

    reason = "ddplint starts the ranks"
    registry.replace("torch.distributed.launcher.api:launch_agent", launch_agent, reason)
    registry.replace("torch.multiprocessing:spawn", spawn, reason)
    registry.replace("torch.multiprocessing:start_processes", spawn, reason)
    registry.wrap("subprocess:Popen.__init__", start_subprocess, reason)
    clusters.install(world)


def _may_start_ranks(world: World) -> bool:
    """Otherwise the command is a helper, which has a rank's variables only because it was given them all."""
    has_launcher = world.is_spawning or "TORCHELASTIC_RUN_ID" in os.environ
    return not (has_launcher or world.groups)


def _start(world: World, command: list[str]) -> None:
    if command[1:2] != ["-u"]:  # With --no-python. The Python in it attaches itself.
        os.execvp(command[0], [word.replace(_LOCAL_RANK, "0") for word in command])
    words = [
        word.replace(_LOCAL_RANK, str(world.become_rank() % world.ranks_per_node))
        if _LOCAL_RANK in word
        else word
        for word in command[2:]
    ]
    kind, name, *arguments = words if words[0] == "-m" else ["--", *words]
    head_start.take(kind, name, arguments)
    if kind == "--" and not os.path.exists(name):
        world.refuse(f"no such file: {name}; put -- before a command that is not a Python script")
    program.run(kind, name, arguments)
