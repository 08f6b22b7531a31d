"""Started by the `ddplint` binary: python -m ddplint.verify FOLDER

FOLDER holds plan.json, and gets N.json for the Nth run or, if none can be made, `error`.
"""

from __future__ import annotations

import argparse
import functools
import os
import sys
import warnings
from pathlib import Path

from ddplint.host import reaper
from ddplint.verify.plan import LaunchError, read_plan


def _launch(folder: Path) -> None:
    # One thread for each rank, as under torchrun. Compiled code would hide its draws.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    warnings.simplefilter("ignore")
    from ddplint.verify.launcher import run_all

    try:
        run_all(read_plan(folder / "plan.json"), folder)
    except LaunchError as error:
        (folder / "error").write_text(str(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if sys.path[0] == os.getcwd():  # The user's own `random.py` must not stand in for the library's.
        del sys.path[0]
    sys.exit(reaper.guard(functools.partial(_launch, args.folder)))


if __name__ == "__main__":
    main()
