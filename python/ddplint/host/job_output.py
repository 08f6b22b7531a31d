"""What a job printed, for the message about its failure."""

from __future__ import annotations

import os
import re
from pathlib import Path

LINES_SHOWN = 15
COLUMNS_SHOWN = 200
_TAIL_BYTES = 1 << 16
MAX_BYTES_KEPT = 64 << 20
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")


def without_escapes(text: str) -> str:
    """Libraries colour their messages and move the cursor, whether or not a terminal reads them."""
    return _ESCAPES.sub("", text)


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
    tail = without_escapes(output_tail(stem.with_suffix(".log"), _TAIL_BYTES))
    # A progress bar redraws its line after a carriage return.
    drawn = (line.rstrip().rpartition("\r")[2] for line in tail.split("\n"))
    lines = [_shortened(line) for line in drawn if line]
    return "\nits last output:\n" + "\n".join(f"  {line}" for line in lines[-LINES_SHOWN:]) if lines else ""


def _shortened(line: str) -> str:
    half = COLUMNS_SHOWN // 2
    return line if len(line) <= COLUMNS_SHOWN else f"{line[:half]}…{line[1 - half :]}"
