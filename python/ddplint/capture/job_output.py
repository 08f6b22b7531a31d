"""What a job printed, for the message about its failure."""

from __future__ import annotations

import os
from pathlib import Path

LINES_SHOWN = 15
MAX_BYTES_KEPT = 64 << 20


def limit_output(log: int) -> None:
    """Keeps a job that prints without end from filling the disk. `log` is open for appending."""
    if os.fstat(log).st_size > MAX_BYTES_KEPT:
        os.ftruncate(log, 0)
        os.write(log, f"[ddplint dropped more than {MAX_BYTES_KEPT >> 20} MiB of output here]\n".encode())


def last_output(stem: Path) -> str:
    with stem.with_suffix(".log").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - 200 * LINES_SHOWN, 0))
        lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
    return "\nits last output:\n" + "\n".join(f"  {line}" for line in lines[-LINES_SHOWN:]) if lines else ""
