"""Prints the benchmark's table in Markdown. Run it on an otherwise idle machine."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from bench.lines import Setup
from bench.rows import ROWS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="runs of ddplint and of the floor")
    args = parser.parse_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    print("| Work | Compared with | Measured | Goal |\n|---|---|---|---|")
    for name in args.rows or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            for line in ROWS[name](Setup(Path(folder), args.rounds)):
                goal = line.goal if line.is_met else f"{line.goal}: **missed**"
                print(f"| {line.work} | {line.compared} | {line.measured} | {goal} |", flush=True)


if __name__ == "__main__":
    main()
