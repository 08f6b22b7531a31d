"""Started by the `ddplint` binary: runs a script's command as the one task in FOLDER."""

from __future__ import annotations

import argparse
import functools
import shutil
import subprocess
import time
from pathlib import Path

from ddplint.host import isolation, processes, sandbox, tasks
from ddplint.job_error import JobError
from ddplint.programs.command import launch_command
from ddplint.programs.settings import Settings

NO_DDP = (
    "no DistributedDataParallel was built and no process group was joined, so there is nothing to check; "
    "a framework does so only if it is launched with several processes and a distributed strategy"
)
_POLL_SECONDS = 0.02
_SECONDS_TO_CONCLUDE = 1
"""Past the deadline, for a script that did start to train."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("target", help="`run` and its shell-quoted arguments")
    parser.add_argument("--weights", default="auto")
    parser.add_argument("--overlay", default="")
    parser.add_argument("--timeout", type=float, default=600)
    args = parser.parse_args()

    tasks.prepare()
    work = functools.partial(_capture, *launch_command(args.target), args.weights != "real", args.overlay)
    tasks.run([tasks.Task(args.folder / "0", work, args.timeout)])


def _capture(command: list[str], gpus: int, hollow: bool, overlay: str, deadline: float) -> str:
    settings = Settings(str(sandbox.view() / "result"), gpus, deadline, hollow, overlay)
    environment = isolation.command_environment()
    environment.update(settings.variables(environment))
    if not command or not shutil.which(command[0], path=environment["PATH"]):
        raise JobError(f"cannot run `{' '.join(command[:1])}`: no such command, or it is not executable")
    try:  # In a session of its own, since a shell script may end its whole group.
        process = subprocess.Popen(
            command, env=environment, start_new_session=True, preexec_fn=processes.end_with_parent
        )
    except OSError as error:
        raise JobError(f"cannot run `{command[0]}`: {error.strerror}") from None
    while (
        process.poll() is None
        and not settings.file(".done").exists()
        and time.monotonic() < deadline + _SECONDS_TO_CONCLUDE
    ):
        time.sleep(_POLL_SECONDS)

    if settings.file(".json").exists():
        return settings.file(".json").read_text()
    if settings.file(".error").exists():
        raise JobError(settings.file(".error").read_text(errors="replace"))
    if (status := process.returncode) is None:
        raise JobError("the script did not start to train in time; --timeout sets the limit")
    raise JobError(f"before it trained, the command {processes.describe_exit(status)}" if status else NO_DDP)


if __name__ == "__main__":
    main()
