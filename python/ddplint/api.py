"""`ddplint.check`: runs the command on a copy of a live model."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ddplint import handover
from ddplint.report import Report, parse_report


class CheckError(Exception):
    """The model could not be checked; the message says why."""


def check(
    model: Any,
    step: Callable[[Any], Any] | Any = None,
    *,
    find_unused_parameters: bool = False,
    static_graph: bool = False,
    strategy: str | None = None,
    loss: Sequence[str | int] = (),
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    timeout: int = 600,
) -> Report:
    """Predict what DistributedDataParallel will do with `model`, or a sharded `strategy` such as "fsdp2".

    `step(model)` returns one batch's loss; example inputs may stand in its place. Without `step`,
    `model` is a function that returns both. They are copied to another process, so nothing here
    changes: no weight, gradient, buffer, random state or part of torch.
    """
    __tracebackhide__ = True
    is_module = hasattr(model, "named_parameters")
    if not callable(model) or is_module == (step is None):
        raise TypeError("check() takes a torch.nn.Module and a step, or one function that returns both")
    if any(isinstance(items, str) for items in (loss, select, ignore)):
        raise TypeError("`loss`, `select` and `ignore` take a list, not one string")
    name = type(model).__name__ if is_module else getattr(model, "__name__", "job")
    options = ["--isolated", "--no-cache", f"--python={sys.executable}", f"--timeout={timeout}"]
    options += ["--find-unused-parameters"] * find_unused_parameters + ["--static-graph"] * static_graph
    sharding = [f"--strategy={strategy}"] if strategy else []
    for option, values in (("loss", loss), ("select", select), ("ignore", ignore)):
        options += [f"--{option}={value}" for value in values]

    with tempfile.TemporaryDirectory(prefix="ddplint-") as folder:
        try:
            variables = handover.save((model, step) if is_module else model, Path(folder))
        except Exception as error:
            raise CheckError(
                f"cannot copy {name} to another process ({error}); "
                "pass check() one function that builds and returns the model and the step"
            ) from error
        graph = os.path.join(folder, "graph.json")
        outputs = ["--output-format=json", f"--save-graph={graph}"]
        answer = _run([handover.TARGET, *options, *sharding, *outputs], variables)
        (target,) = json.loads(answer)["targets"]
        if "error" in target:
            raise CheckError(f"cannot check {name}: {target['error']}")
        return parse_report(target, _run([graph, *options], {}).replace(graph, name, 1))


def _run(arguments: list[str], variables: dict[str, str]) -> str:
    done = subprocess.run(
        [_find_command(), "check", *arguments],
        env={**os.environ, **variables, "NO_COLOR": "1"},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if not done.stdout:
        raise CheckError(done.stderr.strip() or f"ddplint ended with status {done.returncode}")
    return done.stdout


def _find_command() -> str:
    """The one that was installed with this package comes before any other on the path."""
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
        str(Path(__file__).parent.parent / "bin"),
        os.environ.get("PATH", ""),
    ]
    command = os.environ.get("DDPLINT") or shutil.which("ddplint", path=os.pathsep.join(folders))
    if not command:
        raise CheckError(
            "the ddplint command is not installed; reinstall ddplint, or set DDPLINT to its path"
        )
    return command
