"""Started by the `ddplint` binary. Leaves STEM.json or STEM.error, and the script's output in STEM.log."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import time
from pathlib import Path

from ddplint.host.isolation import isolated_environment, run_isolated
from ddplint.host.job_output import last_output
from ddplint.host.processes import describe_exit
from ddplint.programs.command import launch_command
from ddplint.programs.settings import Settings

NO_DDP = (
    "no DistributedDataParallel was built, so there is nothing to check; a framework builds one only "
    "if it is launched with several processes and a DDP strategy"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stem", type=Path)
    parser.add_argument("target", help="`run` and its shell-quoted arguments")
    parser.add_argument("--sandbox", type=Path, required=True, help="the library to preload")
    parser.add_argument("--weights", default="auto")
    parser.add_argument("--overlay", default="")
    parser.add_argument("--timeout", type=float, default=600)
    args = parser.parse_args()

    command, gpus = launch_command(args.target)
    folder = args.stem.with_suffix(".sandbox").resolve()
    environment = isolated_environment(folder, args.sandbox)
    inner = folder / "result"
    settings = Settings(
        str(inner), gpus, time.monotonic() + args.timeout, args.weights != "real", args.overlay
    )
    environment.update(settings.variables(environment))
    if not command or not shutil.which(command[0], path=environment["PATH"]):
        sys.exit(f"cannot run `{' '.join(command[:1])}`: no such command, or it is not executable")

    def is_done() -> bool:
        return inner.with_suffix(".done").exists()

    with args.stem.with_suffix(".log").open("ab") as log:
        status = run_isolated(command, environment, folder, log, settings.deadline, is_done)
    if inner.with_suffix(".json").exists():
        os.replace(inner.with_suffix(".json"), args.stem.with_suffix(".json"))
        return
    if inner.with_suffix(".error").exists():
        error = inner.with_suffix(".error").read_text(errors="replace")
    elif status is None:
        error = "the script did not start to train in time; --timeout sets the limit"
    else:
        error = f"before it trained, the command {describe_exit(status)}" if status else NO_DDP
    args.stem.with_suffix(".error").write_text(error + last_output(args.stem), errors="replace")


if __name__ == "__main__":
    main()
