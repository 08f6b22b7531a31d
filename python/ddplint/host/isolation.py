"""Runs a command so that it can neither change the user's files nor report to anyone."""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import struct
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from ddplint.host import descendants, processes
from ddplint.host.job_output import limit_output

_SCHEDULER_PREFIXES = ("SLURM_", "OMPI_", "PMI_", "PMIX_", "MV2_", "LSB_", "JSM_", "TORCHELASTIC_", "PET_")
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "CLEARML_OFFLINE_MODE": "1",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
}
_POLL_SECONDS = 0.02
_PR_SET_NO_NEW_PRIVS = 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_LANDLOCK_WRITES = {2: 0x3FF2, 3: 0x7FF2}
"""By the kernel's version of Landlock. The first cannot allow a move between folders, so it is not used."""
_NO_LANDLOCK = "no-landlock"
_libc = ctypes.CDLL(None, use_errno=True)


def isolated_environment(folder: Path, library: Path) -> dict[str, str]:
    """Makes `folder` a sandbox, and gives the variables that send a process into it."""
    for part in ("files", "gone", "ports", "tmp"):
        (folder / part).mkdir(parents=True)
    link = folder / library.name  # LD_PRELOAD cannot hold a space, which the library's own path may.
    link.symlink_to(library.resolve(strict=True))
    if any(character in str(link) for character in " :"):
        raise SystemExit(f"the temporary folder {folder} has a space or a colon in it; set TMPDIR to another")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_SCHEDULER_PREFIXES) and name not in _LAUNCHER_VARIABLES
    }
    return {
        **kept,
        **_TRACKERS_OFF,
        "MLFLOW_TRACKING_URI": (folder / "tmp/mlruns").as_uri(),
        "TMPDIR": str(folder / "tmp"),
        "DDPLINT_SANDBOX": str(folder),
        "LD_PRELOAD": f"{link} {kept.get('LD_PRELOAD', '')}".strip(),
    }


def run_isolated(
    command: list[str],
    environment: dict[str, str],
    folder: Path,
    log: IO[bytes],
    deadline: float,
    is_done: Callable[[], bool] = lambda: False,
) -> int | None:
    """The exit status, or None if it was stopped. No process of the command is left either way."""

    def prepare() -> None:
        processes.end_with_parent()
        forbid_other_writes(folder)

    descendants.adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    processes.end_with_parent(signal.SIGTERM)
    try:
        process = subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, start_new_session=True, preexec_fn=prepare
        )
        while process.poll() is None and not is_done() and time.monotonic() < deadline + 1:
            limit_output(log.fileno())
            time.sleep(_POLL_SECONDS)
        return process.returncode
    finally:
        descendants.end_descendants()


def forbid_other_writes(folder: Path) -> None:
    """The kernel refuses the writes of programs that go round libc. If it cannot, `folder` is told why."""
    try:
        _apply_landlock([folder, Path("/dev"), Path("/proc")])
    except OSError as error:
        (folder / _NO_LANDLOCK).write_text(error.strerror or "")


def caveats() -> list[str]:
    """From inside: what the sandbox cannot do on this machine."""
    file = Path(os.environ["DDPLINT_SANDBOX"], _NO_LANDLOCK)
    if not file.exists():
        return []
    return [f"Landlock is not available ({file.read_text()}), so a static program could change your files"]


def _apply_landlock(allowed: list[Path]) -> None:
    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    writes = _LANDLOCK_WRITES.get(min(checked(_libc.syscall(_CREATE_RULESET, None, 0, 1)), 3))
    if writes is None:
        raise OSError(errno.ENOTSUP, "it takes Linux 5.19")
    rules = checked(_libc.syscall(_CREATE_RULESET, struct.pack("Q", writes), ctypes.c_size_t(8), 0))
    for path in allowed:
        checked(_libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", writes, os.open(path, os.O_PATH)), 0))
    checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    checked(_libc.syscall(_RESTRICT_SELF, rules, 0))
