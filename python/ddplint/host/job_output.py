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


def output_tail(log: Path, size: int) -> str:
    try:
        with log.open("rb") as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - size, 0))
            return stream.read().decode(errors="replace")
    except OSError:
        return ""


def last_output(stem: Path) -> str:
    tail = output_tail(stem.with_suffix(".log"), 200 * LINES_SHOWN)
    lines = [line for line in tail.splitlines() if line.strip()]
    return "\nits last output:\n" + "\n".join(f"  {line}" for line in lines[-LINES_SHOWN:]) if lines else ""
