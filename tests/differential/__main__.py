"""Compare `ddplint check` with real DDP on generated jobs: PYTHONPATH=tests python -m differential

Exits 1 on any wrong or missing answer, or if 1% of the jobs are unknown.
"""

import argparse
import shutil
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from differential.bench import Bench, default_cache
from differential.generate import generate
from differential.real_ddp import RealDdp
from differential.shrink import shrink


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", type=int, default=0, help="the index of the first job")
    parser.add_argument("--cache", type=Path, default=default_cache(), help="keeps the oracle's answers")
    parser.add_argument("--fill-cache", action="store_true", help="only ask the oracle, not ddplint")
    parser.add_argument("--shrink", type=int, default=5, metavar="N", help="shrink N disagreements")
    parser.add_argument("--out", type=Path, default=Path("build/disagreements"), help="gets the shrunk jobs")
    return parser.parse_args()


def fill_cache(bench, jobs):
    outcomes = Counter()
    for done, job in enumerate(jobs, 1):
        bench.target(job)
        outcomes.update((setting, seen[0]) for setting, seen in bench.first_look(job).outcomes.items())
        if done % 100 == 0:
            print(f"{done} of {len(jobs)}", file=sys.stderr)
    for (setting, outcome), count in sorted(outcomes.items()):
        print(f"{count:5}  {setting}: {outcome}")


def write_shrunk(bench, job, disagreement, stem):
    small = shrink(job, partial(bench.first_that_shows, disagreement))
    stem.parent.mkdir(parents=True, exist_ok=True)
    header = "".join(f"# {describe(each)}\n" for each in next(bench.compare([small])))
    stem.with_suffix(".py").write_text(header + bench.source_file(small).read_text())
    if small.scripted:
        shutil.copy(bench.target(small), stem.with_suffix(".pt"))
    print(f"shrunk: {stem}.py", flush=True)


def describe(disagreement):
    return ": ".join(filter(None, disagreement))


def main():
    args = parse_arguments()
    jobs = [generate(args.seed, args.start + offset) for offset in range(args.count)]
    with RealDdp() as ddp:
        bench = Bench(ddp, args.cache)
        if args.fill_cache:
            fill_cache(bench, jobs)
            return 0
        kinds, wrong = Counter(), []
        for index, (job, found) in enumerate(zip(jobs, bench.compare(jobs), strict=True), args.start):
            if found:
                kinds.update({each.kind for each in found})
                wrong.append((job, found[0], args.out / f"seed{args.seed}_job{index}"))
                print(f"job {index}: {bench.target(job)}", *map(describe, found), sep="\n    ", flush=True)
            if (index + 1) % 100 == 0:
                print(f"compared up to job {index}", file=sys.stderr)
        totals = "".join(f"; {kind} {count}" for kind, count in sorted(kinds.items()))
        print(f"{len(jobs) - len(wrong)} of {len(jobs)} jobs agree{totals}", flush=True)
        for job, disagreement, stem in wrong[: args.shrink]:
            write_shrunk(bench, job, disagreement, stem)
    return int(bool(kinds.keys() - {"unknown"}) or kinds["unknown"] * 100 >= max(len(jobs), 1))


if __name__ == "__main__":
    sys.exit(main())
