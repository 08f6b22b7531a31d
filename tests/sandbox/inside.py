"""Ways into the sandbox that need no torch."""

import os
import stat
import subprocess
import sys
from pathlib import Path

DDPLINT = os.environ.get("DDPLINT") or Path(sys.executable).with_name("ddplint")
LIBRARY = Path(DDPLINT).parents[1] / "lib/ddplint/libddplint_sandbox.so"
_NO_LANDLOCK = """
import ctypes, errno, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | errno.ENOSYS), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""
WITHOUT_LANDLOCK = (sys.executable, "-c", _NO_LANDLOCK)
"""A prefix for a command: a seccomp filter answers Landlock's first call as an old kernel does."""


def view_alone(root, library=LIBRARY):
    """The variables that give a process a view under `root`, with neither the command nor Landlock."""
    view = root.resolve() / "start.view"
    for part in ("files", "gone", "made"):
        (view / part).mkdir(parents=True)
    return {**os.environ, "LD_PRELOAD": str(library), "DDPLINT_SANDBOX": str(view)}


def output_of(*command, cwd, prefix=()):
    """What a command prints under `ddplint run`. It must succeed."""
    log = cwd.with_name("output.log")
    done = subprocess.run(
        [*prefix, DDPLINT, "run", "--script-log", log, "--", *command],
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert "no DistributedDataParallel was built" in done.stdout + done.stderr, done.stdout + done.stderr
    return log.read_text()


def state_of(folder):
    """Every name, mode, time, link and byte."""

    def state(path):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        return status.st_mode, status.st_mtime_ns, status.st_ctime_ns, content

    return {path: state(path) for path in (folder, *folder.rglob("*"))}
