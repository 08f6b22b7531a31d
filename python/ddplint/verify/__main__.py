"""Started by the `ddplint` binary: python -m ddplint.verify FOLDER

FOLDER holds plan.json, and each of its runs is a task.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from ddplint.host import tasks
from ddplint.verify.plan import LaunchError, read_plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()

    tasks.prepare()
    # One thread for each rank, as under torchrun. Compiled code would hide its draws.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    from ddplint.verify.launcher import run_all

    try:
        run_all(read_plan(args.folder / "plan.json"), args.folder)
    except LaunchError as error:
        sys.exit(str(error))
    os._exit(0)  # Tearing torch down is slow.


if __name__ == "__main__":
    main()
