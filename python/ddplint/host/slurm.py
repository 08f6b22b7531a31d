"""Stand-ins for Slurm's commands, which run a job's first task here: slurm COMMAND ARGS...

patches/clusters.py then makes that task stand for all the others.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from ddplint.folders import OWN_FOLDER
from ddplint.host import sandbox
from ddplint.programs.settings import Settings

_JOB = "1"
_HOST = "localhost"
_SHORT = {
    "N": "nodes",
    "n": "ntasks",
    "G": "gpus",
    "c": "cpus-per-task",
    "J": "job-name",
    "D": "chdir",
    "a": "array",
}
_SHORT_FLAGS = "EHIKOQVWXZhklsuv"
_FLAGS = {
    "contiguous", "exact", "exclusive", "get-user-env", "hold", "kill-on-bad-exit", "label", "nice",
    "no-kill", "no-requeue", "overcommit", "overlap", "oversubscribe", "parsable", "preserve-env", "pty",
    "quiet", "requeue", "spread-job", "unbuffered", "use-min-nodes", "verbose", "wait",
}  # fmt: skip
"""Every other option takes a value."""
Options = dict[str, str]


def provide(folder: Path) -> None:
    """Writes the commands into `folder`, which is to come first on the path."""
    folder.mkdir(exist_ok=True)
    start = shlex.join([sys.executable, os.path.join(OWN_FOLDER, "start.py"), "ddplint.host.slurm"])
    for name in _COMMANDS:
        (folder / name).write_text(f'#!/bin/sh\nDDPLINT_ATTACHED=1 exec {start} {name} "$@"\n')
        (folder / name).chmod(0o700)


def parse(words: list[str]) -> tuple[Options, list[str]]:
    """The options by their long names, and the words after them."""
    options, rest = {}, list(words)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            is_whole = bool(equals) or name in _FLAGS
        else:
            name, value = _SHORT.get(word[1:2], word), word[2:]
            is_whole = bool(value) or word[1:] in _SHORT_FLAGS
        options[name] = value if is_whole or not rest else rest.pop(0)
    return options, rest


def allocation(options: Options, outer: dict[str, str]) -> dict[str, str]:
    """The variables of the first task. What the options leave open is as in the variables `outer`."""

    def count(name: str) -> int:
        found = re.search(r"(?:^|:)(\d+)(?:-\d+)?$", options.get(name, ""))  # As in `a100:4` or `2-4`.
        return int(found[1]) if found else 0

    nodes = count("nodes") or int(outer.get("SLURM_NNODES", 1))
    nodes = min(nodes, count("ntasks") or nodes)
    tasks = (
        count("ntasks-per-node") or -(-count("ntasks") // nodes) or int(outer.get("SLURM_NTASKS_PER_NODE", 1))
    )
    resources = re.search(r"gpu(?::[^:,]+)?:(\d+)", options.get("gres", ""))
    gpus = count("gpus-per-node") or count("gpus-per-task") * tasks or count("gpus") // nodes
    values = {
        "JOB_ID JOBID": _JOB,
        "JOB_NAME": options.get("job-name") or outer.get("SLURM_JOB_NAME", "job"),
        "NNODES JOB_NUM_NODES": nodes,
        "NTASKS NPROCS": nodes * tasks,
        "NTASKS_PER_NODE": tasks,
        "TASKS_PER_NODE": f"{tasks}(x{nodes})" if nodes > 1 else tasks,
        "GPUS_ON_NODE GPUS_PER_NODE": int(resources[1]) if resources else gpus,
        "CPUS_PER_TASK": count("cpus-per-task"),
        "NODELIST JOB_NODELIST STEP_NODELIST": ",".join([_HOST] * nodes),
        "SUBMIT_DIR": outer.get("SLURM_SUBMIT_DIR", os.getcwd()),
        "PROCID LOCALID NODEID": "0",
    }
    if first := re.match(r"\d+", options.get("array", "")):
        values |= {"ARRAY_JOB_ID": _JOB, "ARRAY_TASK_ID": first[0]}
    return {f"SLURM_{name}": str(value) for names, value in values.items() if value for name in names.split()}


def _directives(script: str) -> Options:
    """Slurm reads them up to the script's first command."""
    options: Options = {}
    for line in map(str.strip, script.splitlines()):
        if line.startswith("#SBATCH"):
            options |= parse(shlex.split(line.removeprefix("#SBATCH"), comments=True))[0]
        elif line and not line.startswith("#"):
            break
    return options


def _sbatch(words: list[str]) -> int:
    options, rest = parse(words)
    script = options.get("wrap") or (Path(rest[0]).read_text(errors="replace") if rest else sys.stdin.read())
    options = _directives(script) | options
    shell = script.splitlines()[0][2:].split() if script.startswith("#!") else ["/bin/sh"]
    with tempfile.NamedTemporaryFile("w", errors="replace", delete=False) as copy:
        copy.write(script)  # The client may move its own.
    print(_JOB if "parsable" in options else f"Submitted batch job {_JOB}", flush=True)
    Settings.inherited().note_alive()
    # submitit hands the job its work only once `sbatch` has returned.
    if "wait" not in options and os.fork():
        return 0
    log = os.open(sandbox.view().with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    variables = {**os.environ, **allocation(options, {})}
    if status := subprocess.call([*shell, copy.name, *rest[1:]], env=variables, cwd=options.get("chdir")):
        print(f"sbatch: the job ended with status {status}")
    return status


def _srun(words: list[str]) -> int:
    options, command = parse(words)
    if not command:
        sys.exit("srun: no command was given")
    variables = {**os.environ, **allocation(options, dict(os.environ)), "SLURM_STEP_ID": "0"}
    if "SLURM_JOB_ID" not in os.environ and variables["SLURM_NTASKS"] == "1":
        print("srun: one task runs; `ddplint run -- sbatch FILE` heeds #SBATCH lines", file=sys.stderr)
    return subprocess.call(command, env=variables, cwd=options.get("chdir"))


def _scontrol(words: list[str]) -> int:
    if words[:2] not in (["show", "hostname"], ["show", "hostnames"]):
        sys.exit("scontrol: under ddplint, only `show hostnames` is answered")
    print((words[2] if words[2:] else os.environ.get("SLURM_JOB_NODELIST", _HOST)).replace(",", "\n"))
    return 0


_COMMANDS = {"sbatch": _sbatch, "srun": _srun, "scontrol": _scontrol}

if __name__ == "__main__":
    try:
        sys.exit(_COMMANDS[sys.argv[1]](sys.argv[2:]))
    except (OSError, ValueError) as error:
        sys.exit(f"{sys.argv[1]}: {error}")
