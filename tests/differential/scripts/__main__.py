"""Compare `ddplint run` with real ranks on generated scripts: PYTHONPATH=tests python -m differential.scripts

Exits 1 on any wrong or missing answer, or if more than 3% of the scripts are unknown.
"""

import argparse
import dataclasses
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from differential.bench import default_cache
from differential.scripts.bench import is_as_meant, predict, real_outcome
from differential.scripts.compare import GRADES, grade
from differential.scripts.generate import FAMILIES, generate
from differential.scripts.oracle import Oracle

UNKNOWN_SHARE = 0.03


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m differential.scripts", description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="only these scripts")
    parser.add_argument("--family", choices=FAMILIES, default="launch")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", type=int, default=0, help="the number of the first script")
    parser.add_argument("--piece", help="only the scripts that have this piece")
    parser.add_argument("--jobs", type=int, default=1, help="how many ddplints run at once")
    parser.add_argument("--cache", type=Path, default=default_cache(), help="keeps the oracle's answers")
    parser.add_argument("--fill-cache", action="store_true", help="only ask the oracle, not ddplint")
    parser.add_argument("--out", type=Path, default=Path("build/disagreements"), help="gets the scripts")
    return parser.parse_args()


def keep(script, folder, **facts):
    """Write the script, and beside it all that is known of it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{script.name}.py"
    path.write_text(f"{script.source}# launch: {' '.join(script.launch)}\n")
    facts = {"pieces": script.pieces, "fault": script.fault, "causes": sorted(script.causes), **facts}
    path.with_suffix(".json").write_text(json.dumps(facts, indent=1))
    return (
        f"{path} ({script.nodes}x{script.per_node} ranks, {script.steps} steps, {script.fault or 'healthy'})"
    )


def ask_oracle(scripts, args):
    outcomes = []
    with Oracle() as oracle:
        for script in scripts:
            outcomes.append(outcome := real_outcome(oracle, args.cache, script))
            if not is_as_meant(script, outcome):
                kept = keep(script, args.out, oracle=dataclasses.asdict(outcome))
                print(f"not as meant: {kept}: {outcome.kind} {outcome.detail}", flush=True)
    kinds = Counter(outcome.kind for outcome in outcomes)
    print("real ranks: " + "; ".join(f"{kind} {count}" for kind, count in kinds.most_common()), flush=True)
    return outcomes


def ask_ddplint(scripts, outcomes, args):
    grades = Counter()
    with ThreadPoolExecutor(args.jobs) as pool:
        for script, outcome, (code, report) in zip(
            scripts, outcomes, pool.map(predict, scripts), strict=True
        ):
            given = grade(outcome, script.causes, code, report)
            grades[given.name] += 1
            if given.name != "right":
                kept = keep(script, args.out, grade=given, oracle=dataclasses.asdict(outcome), ddplint=report)
                print(f"{given.name}: {kept}: {given.detail}", flush=True)
    print(f"{len(scripts)} scripts: " + "; ".join(f"{name} {grades[name]}" for name in GRADES))
    return grades


def main():
    args = parse_arguments()
    numbers = args.numbers or range(args.start, args.start + args.count)
    scripts = [generate(args.family, args.seed, number) for number in numbers]
    scripts = [script for script in scripts if not args.piece or args.piece in script.pieces]
    if not scripts:
        sys.exit("no script was selected")
    for script in scripts:
        for stale in args.out.glob(f"{script.name}.*"):
            stale.unlink()
    outcomes = ask_oracle(scripts, args)
    if args.fill_cache:
        return int(not all(map(is_as_meant, scripts, outcomes)))
    grades = ask_ddplint(scripts, outcomes, args)
    return int(
        grades["right"] + grades["unknown"] < len(scripts) or grades["unknown"] > UNKNOWN_SHARE * len(scripts)
    )


if __name__ == "__main__":
    sys.exit(main())
