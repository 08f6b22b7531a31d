"""Started by the `ddplint` binary: runs a script's command as the one task in FOLDER."""

from __future__ import annotations

import argparse
import functools
import json
import shutil
import subprocess
import time
from pathlib import Path

from ddplint.host import isolation, processes, sandbox, standby, tasks
from ddplint.host.dependencies import script as dependencies
from ddplint.job_error import JobError
from ddplint.programs.command import launch_command
from ddplint.programs.settings import Settings

NO_DDP = (
    "no DistributedDataParallel was built and no process group was joined, so there is nothing to check; "
    "a framework does so only if it is launched with several processes and a distributed strategy"
)
_UNOBSERVED = (
    "the command started ranks that ddplint could not follow; start them from a file, with torchrun or "
    "torch.multiprocessing.spawn, and neither clear Python's environment nor pass it -I or -E"
)
_POLL_SECONDS = 0.02
_SECONDS_FOR_WORKERS = 2
"""A command may start its workers and return. They have this long to show up."""
_SECONDS_FOR_NEXT_LAUNCH = 10
"""Beside twice what the first one took to begin."""
_TIMERS = ("/bin/timeout", "/bin/sleep")
"""A command that runs one of these would count the wait for a save."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("target", help="`run` and its shell-quoted arguments")
    parser.add_argument("--weights", default="auto")
    parser.add_argument("--overlay", default="")
    parser.add_argument("--timeout", type=float, default=600)
    args = parser.parse_args()

    dependencies.mark_searches()
    tasks.prepare()
    work = functools.partial(_capture, *launch_command(args.target), args.weights != "real", args.overlay)
    tasks.run([tasks.Task(args.folder / "0", work, args.timeout, tasks.SECONDS_TO_CONCLUDE)])


def _capture(command: list[str], gpus: int, hollow: bool, overlay: str, deadline: float) -> str:
    settings = Settings(str(sandbox.view() / "result"), gpus, deadline, hollow, overlay)
    today = time.strftime("%Y-%m-%d")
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
    _wait(process, settings, _stand_by(process, settings, today) if standby.is_on() else 0)

    if settings.file(".json").exists():
        dependencies.note_clocks(today)
        return _with_what_followed(settings, process.poll())
    for file in map(settings.file, (".error", ".idle")):
        if file.exists():
            raise JobError(file.read_text(errors="replace"))
    if sandbox.has_unobserved_launch():
        raise JobError(_UNOBSERVED)
    if (status := process.returncode) is None or (not status and time.monotonic() > settings.deadline):
        raise JobError("the script did not start to train in time; --timeout sets the limit")
    raise JobError(f"before it trained, the command {processes.describe_exit(status)}" if status else NO_DDP)


def _stand_by(process: subprocess.Popen[bytes], settings: Settings, today: str) -> float:
    """Returns at the save, with the seconds that the command has worked so far."""
    started = busy_until = time.monotonic()
    while standby.is_waiting():
        if not standby.is_ready():
            busy_until = time.monotonic()
        if process.poll() is not None or busy_until > settings.first_deadline:
            raise JobError("the command did not wait for the save")
        time.sleep(standby.POLL_SECONDS)
    if today != time.strftime("%Y-%m-%d") or any(
        name.endswith(_TIMERS) for name in dependencies.names_read()
    ):
        raise JobError("the command could tell that it has waited")
    standby.resume()
    return busy_until - started


def _wait(process: subprocess.Popen[bytes], settings: Settings, head_start: float) -> None:
    last_seen = time.monotonic()
    started = last_seen - head_start
    first_claim, give_up_at = 0.0, settings.deadline
    while not settings.file(".done").exists() and not process.poll() and not standby.is_declined():
        now = time.monotonic()
        if process.returncode is None or settings.is_any_alive():
            last_seen = now
        if settings.file(".claimed").exists():  # The explorer keeps the deadline itself.
            first_claim = first_claim or now
            give_up_at = now + _SECONDS_FOR_NEXT_LAUNCH + 2 * (first_claim - started)
        else:
            is_lingering = now > give_up_at and settings.file(".json").exists()
            if now > settings.deadline or is_lingering or (first_claim and last_seen < now):
                return
        if now > last_seen + _SECONDS_FOR_WORKERS:
            return
        time.sleep(_POLL_SECONDS)


def _with_what_followed(settings: Settings, status: int | None) -> str:
    """The graphs of the launches, one on each line. The last says if a later launch may be missing."""
    graphs, error = settings.file(".json").read_text(), settings.file(".error")
    if settings.file(".claimed").exists() and error.exists():
        reason = error.read_text(errors="replace").partition("\n")[0]
        gap = {"kind": "raised", "message": f"the command's next launch was not checked: {reason}"}
    elif sandbox.has_unobserved_launch():
        gap = {"kind": "stopped", "message": _UNOBSERVED}
    elif status != 0 and not settings.file(".done").exists():
        end = "was left running" if status is None else processes.describe_exit(status)
        message = f"after this launch the command {end}, so any later one was missed; check each by itself"
        gap = {"kind": "stopped" if status is None else "raised", "message": message}
    else:
        return graphs
    *earlier, last = graphs.splitlines()
    graph = json.loads(last)
    return "\n".join([*earlier, json.dumps(graph | {"gaps": [*graph["gaps"], gap]})])


if __name__ == "__main__":
    main()
