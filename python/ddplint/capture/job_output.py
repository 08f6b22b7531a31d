"""What a job printed, for the message about its failure."""

from __future__ import annotations

import os
from pathlib import Path

LINES_SHOWN = 15


def last_output(stem: Path) -> str:
    with stem.with_suffix(".log").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - 200 * LINES_SHOWN, 0))
        lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
    return "\nits last output:\n" + "\n".join(f"  {line}" for line in lines[-LINES_SHOWN:]) if lines else ""
