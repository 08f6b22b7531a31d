"""Runs the built `ddplint verify` on one target of each kind, and checks what real ranks show.

python tests/verify/proofs.py [--backend gloo] [NAME...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
STALL = ("hang", "collective_mismatch")
CORES_FOR_ONE = 4
SECONDS_FOR_ONE, SECONDS_FOR_ALL = 180, 420


class Proof(NamedTuple):
    arguments: list
    outcomes: tuple
    needs_nccl: bool = False


def founding(name, outcome="unfinished_reduction"):
    return Proof([FIXTURES / "founding" / f"{name}.py"], (outcome,))


def example(name, *outcomes):
    return Proof(["run", FIXTURES / "examples" / f"{name}.py"], outcomes)


def nccl_rule(fault):
    return Proof(["run", FIXTURES / "scripts/nccl_rules.py", fault], ("rejected_call",), needs_nccl=True)


def cuda_rule(name, *outcomes, launch=()):
    return Proof(["run", *launch, FIXTURES / f"assumptions/gpu_{name}.py"], outcomes, needs_nccl=True)


PROOFS = {
    "archive": Proof(["--input", "x=4x8", "quantizer.pt"], ("unfinished_reduction",)),
    **{job.stem: founding(job.stem) for job in sorted(FIXTURES.glob("founding/*.py"))},
    "crash": example("crash", "unfinished_reduction"),
    "hang": example("hang", *STALL),
    "drift": example("drift", "silent_divergence"),
    "sharded": example("sharded", *STALL),
    "healthy": Proof(["run", FIXTURES / "scripts/nccl_rules.py", "none"], ("ok",)),
    **{
        name: nccl_rule(name)
        for name in ("host_tensor", "sparse_gradient", "dtype", "reduction", "any_source")
    },
    "coin_by_rank": cuda_rule("coin_on_the_device_seeded_by_rank", *STALL),
    "coin_alike": cuda_rule("coin_on_the_device_seeded_alike", "ok"),
    "loss_scale": cuda_rule("loss_scale_logged", "ok"),
    "physical_device": cuda_rule("physical_device_logged", "ok"),
    "synced_norm": cuda_rule(
        "synced_norm_within_each_node", "ok", launch=("--nnodes=2", "--nproc-per-node=1")
    ),
}


def prove(name, options, folder, deadline):
    """Whether real ranks on that backend confirmed the prediction, and a line that says what they did."""
    proof, start = PROOFS[name], time.monotonic()
    command = [options.ddplint, "verify", "--output-format=json", "--no-cache", f"--python={sys.executable}"]
    command += [f"--backend={options.backend}", f"--timeout={SECONDS_FOR_ONE}", *proof.arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=deadline - start)
    except subprocess.TimeoutExpired:
        return False, "no time was left for it; name it to run it alone"
    target = json.loads(done.stdout)["targets"][0] if done.stdout else {}
    if "observed" not in target:
        return False, target.get("error") or done.stderr
    (seen,) = target["observed"].values()
    holds = seen["confirmed"] and seen["outcome"] in proof.outcomes and seen["backend"] == options.backend
    line = f"{seen['status']}: {seen['outcome']} on {seen['backend']}, in {time.monotonic() - start:.0f} s"
    return holds, line if holds else f"{line}\n{json.dumps(seen, indent=2)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(PROOFS)}")
    parser.add_argument("--backend", choices=["nccl", "gloo"], default="nccl")
    parser.add_argument("--ddplint", type=os.path.abspath, default=Path(sys.executable).with_name("ddplint"))
    options = parser.parse_args()
    possible = [name for name, proof in PROOFS.items() if options.backend == "nccl" or not proof.needs_nccl]
    if impossible := [name for name in options.names if name not in possible]:
        parser.error(f"{options.backend} has no proof named {impossible[0]}; it has {', '.join(possible)}")
    names, failed = options.names or possible, 0
    deadline = time.monotonic() + SECONDS_FOR_ALL
    workers = max(1, len(os.sched_getaffinity(0)) // CORES_FOR_ONE)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        if "archive" in names:
            subprocess.run(
                [sys.executable, FIXTURES / "quantizer.py", "quantizer.pt"], cwd=folder, check=True
            )
        results = pool.map(lambda name: prove(name, options, folder, deadline), names)
        for name, (holds, line) in zip(names, results, strict=True):
            print(f"{'ok' if holds else 'FAILED':7}{name:36}{line}", flush=True)
            failed += not holds
    sys.exit(f"{failed} of {len(names)} failed" if failed else 0)


if __name__ == "__main__":
    main()
