"""Follows torch's launchers into the program that they would start, without starting any process."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from typing import Any

import torch.multiprocessing

from ddplint.patches.registry import around, on_import
from ddplint.programs import script as program
from ddplint.world.cluster import Cluster

_LOCAL_RANK = "${local_rank}"


def install(cluster: Cluster) -> None:
    def launch_agent(config: Any, entrypoint: Any, arguments: list[Any], **_: Any) -> None:
        cluster.describe(config.max_nodes, config.nproc_per_node)
        if callable(entrypoint):
            entrypoint(*arguments)
        else:
            _start(cluster, [entrypoint, *arguments])
        raise SystemExit(0)  # What follows in a launcher is not a rank's work.

    def spawn(fn: Callable[..., Any], args: Any = (), nprocs: int = 1, *rest: Any, **kwargs: Any) -> None:
        cluster.gpus = max(cluster.gpus, nprocs)
        fn(cluster.become_ranks(), *args)
        raise SystemExit(0)

    def start_subprocess(original: Any, process: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
        variables = kwargs.get("env") or {}
        is_other_rank = any(variables.get(name, "0") != "0" for name in ("RANK", "LOCAL_RANK"))
        if is_other_rank and cluster.rank in (None, 0):  # The explorer runs the other ranks.
            args, rest, kwargs = ["true"], (), {}
        original(process, args, *rest, **kwargs)

    on_import("torch.distributed.launcher.api", lambda api: setattr(api, "launch_agent", launch_agent))
    torch.multiprocessing.spawn = torch.multiprocessing.start_processes = spawn
    around(subprocess.Popen, "__init__", start_subprocess)


def _start(cluster: Cluster, command: list[str]) -> None:
    if command[1:2] != ["-u"]:  # With --no-python. The Python in it attaches itself.
        os.execvp(command[0], [word.replace(_LOCAL_RANK, "0") for word in command])
    words = [
        word.replace(_LOCAL_RANK, str(cluster.become_ranks() % cluster.gpus)) if _LOCAL_RANK in word else word
        for word in command[2:]
    ]
    kind, name, *arguments = words if words[0] == "-m" else ["--", *words]
    if kind == "--" and not os.path.exists(name):
        cluster.refuse(f"no such file: {name}; put -- before a command that is not a Python script")
    program.run(kind, name, arguments)
