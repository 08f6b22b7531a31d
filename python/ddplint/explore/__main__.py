"""Started by the `ddplint` binary: python -m ddplint.explore FOLDER TARGET..."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from pathlib import Path

from ddplint.host import ledger, tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--weights", choices=("auto", "hollow", "real"), default="auto")
    parser.add_argument("--strategy", default="")
    parser.add_argument("--loss", action="append", default=[])
    parser.add_argument("--overlay", action="append", default=[], help="one for each target, or none")
    parser.add_argument("--timeout", type=float, default=600)
    parser.add_argument("--record-reads", action="store_true")
    args = parser.parse_args()

    tasks.prepare()
    # CUDA and thread pools do not survive a fork, and compiled code would hide its calls.
    os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", TORCHDYNAMO_DISABLE="1")
    gc.disable()  # Until the libraries are in: they make millions of objects, and hardly any garbage.
    ledger.load_library()  # Now, or the cache would take it for native code of the job's.
    if args.record_reads:
        from ddplint.host.dependencies import dependencies

        dependencies.watch(args.targets, args.folder)
    from ddplint.host.requirements import why_unusable

    if reason := why_unusable():
        sys.exit(reason)

    from ddplint.explore.launcher import capture_all
    from ddplint.explore.protocol import Job

    pairs = zip(args.targets, args.overlay or [""] * len(args.targets), strict=True)
    jobs = [Job(target, args.weights, tuple(args.loss), overlay, args.strategy) for target, overlay in pairs]
    capture_all(jobs, args.folder, args.timeout)
    os._exit(0)  # Tearing torch down takes longer than many captures.


if __name__ == "__main__":
    main()
