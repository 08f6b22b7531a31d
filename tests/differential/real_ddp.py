"""The oracle: what real DistributedDataParallel does with a job, on two Gloo ranks.

A job file defines `job()`, which returns `(model, step)`. `step(ddp)` draws a batch and returns the loss, or
runs backward itself and returns None. The ranks start from equal weights and draw different numbers;
gradients are cleared between steps and no optimizer runs.

    with RealDdp() as ddp:
        ddp.observe("job.py").outcomes["default"]    # ["ok"], ["unfinished_reduction"], ...

    PYTHONPATH=tests python -m differential.real_ddp JOB.py...

Not supported: subgroups, point-to-point messages, reduce-scatter and all-to-all. They end as `error: ...`.
"""

import argparse
import dataclasses
import json
import multiprocessing
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np

SETTINGS = {
    "default": {},
    "find_unused_parameters": {"find_unused_parameters": True},
    "static_graph": {"static_graph": True},
}
OUTCOME_OF_MESSAGE = {
    "Expected to have finished reduction": "unfinished_reduction",
    "Expected to mark a variable ready only once": "marked_twice",
    "Your training graph has changed": "graph_changed",
    "expect_autograd_hooks_": "internal_assert",
    "gradient which is undefined": "undefined_gradient",
    "sparse gradient to be defined": "undefined_gradient",
    "Cannot access storage of SparseTensorImpl": "gradient_layout",
    "to have sparse gradient": "gradient_layout",
    "uninitialized parameters": "refused",
    "doesn't have any parameter that requires a gradient": "refused",
    "DDP expects same model across all ranks": "refused",
}
# Stalls are detected without a timeout. This one only ends a job that never returns.
RUN_LIMIT_SECONDS = 600


@dataclass
class Run:
    path: str
    options: dict | None  # DDP's keyword arguments; None runs without DDP.
    seed: int
    steps: int


@dataclass
class Save:
    path: str
    archive: str


@dataclass
class RankLog:
    registered: list = field(default_factory=list)
    fired: list = field(default_factory=list)  # Per step, the names whose hook fired. Only without DDP.
    gradients: list = field(default_factory=list)  # Per step, all gradients as one vector.
    error: str | None = None
    stall: str | None = None


@dataclass
class Observation:
    """`outcomes` has, per setting, ["ok"] or the failures seen. The rest comes from runs without DDP."""

    outcomes: dict[str, list[str]]
    never: list[str]
    sometimes: list[str]
    indices: dict[str, int]
    error_without_ddp: str | None


def raised(logs):
    """The first error that is not merely the effect of a stall."""
    return next((log.error for log in logs if log.error and not log.stall), None)


def close(first, second, rtol, atol):
    return first.shape == second.shape and np.allclose(first, second, rtol, atol, equal_nan=True)


def outcome_of(logs, reference):
    if error := raised(logs):
        known = (outcome for message, outcome in OUTCOME_OF_MESSAGE.items() if message in error)
        return next(known, "error: " + error.splitlines()[0][:160])
    if stall := logs[0].stall or logs[1].stall:
        return stall
    first, second = (np.concatenate(log.gradients) for log in logs)
    if not close(first, second, rtol=1e-5, atol=1e-7):
        return "silent_divergence"
    if not any(log.error or log.stall for log in reference):
        mean = sum(np.concatenate(log.gradients) for log in reference) / 2
        if not close(first, mean, rtol=2e-2, atol=1e-3):
            return "wrong_gradient"
    return "ok"


def start_rank(*arguments):
    from differential.rank import serve  # Only the ranks import torch.

    serve(*arguments)


class RealDdp:
    """Two rank processes, started on first use and kept for all later jobs."""

    def __init__(self):
        self.ranks = []
        self.connections = []
        self.folder = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "torch._dynamo"])  # DDP imports the second on first use.
        self.folder = tempfile.TemporaryDirectory()
        for rank, peer in enumerate(context.Pipe()):
            ours, theirs = context.Pipe()
            arguments = (rank, f"{self.folder.name}/store", theirs, peer)
            self.ranks.append(context.Process(target=start_rank, args=arguments, daemon=True))
            self.ranks[-1].start()
            self.connections.append(ours)
            theirs.close()
            peer.close()

    def stop(self):
        for process in self.ranks:
            process.kill()
            process.join()
        if self.folder:
            self.folder.cleanup()
        self.ranks, self.connections, self.folder = [], [], None

    def ask(self, request):
        """Both ranks' logs. A rank that crashes or never answers costs a restart."""
        if not self.ranks:
            self.start()
        try:
            for connection in self.connections:
                connection.send(request)
            if wait(self.connections, RUN_LIMIT_SECONDS):
                return [connection.recv() for connection in self.connections]
            failure = f"no answer in {RUN_LIMIT_SECONDS} s"
        except (EOFError, ConnectionError):
            failure = "a rank died"
        self.stop()
        return [RankLog(error=failure), RankLog(error=failure)]

    def save_archive(self, job, archive):
        """Save the job's scripted model."""
        if error := raised(self.ask(Save(str(Path(job).resolve()), str(Path(archive).resolve())))):
            raise RuntimeError(f"cannot save {job} as an archive: {error}")

    def observe(self, job, seeds=3, steps=12, until_failure=False):
        """Run the job under every setting. `until_failure` tries no more seeds on a setting that failed."""
        path = str(Path(job).resolve())
        failures = {setting: set() for setting in SETTINGS}
        fired, registered, error_without_ddp = [], [], None
        for seed in range(seeds):
            reference = self.ask(Run(path, None, seed, steps))
            error_without_ddp = error_without_ddp or raised(reference)
            registered = registered or reference[0].registered
            fired += reference[0].fired + reference[1].fired
            for setting, options in SETTINGS.items():
                if not (until_failure and failures[setting]):
                    logs = self.ask(Run(path, options, seed, steps))
                    failures[setting] |= {outcome_of(logs, reference)} - {"ok"}
        uses = Counter(name for step in fired for name in step)
        return Observation(
            outcomes={setting: sorted(seen) or ["ok"] for setting, seen in failures.items()},
            never=[name for name in registered if fired and not uses[name]],
            sometimes=[name for name in registered if 0 < uses[name] < len(fired)],
            indices={name: index for index, name in enumerate(registered)},
            error_without_ddp=error_without_ddp,
        )


def main():
    parser = argparse.ArgumentParser(description="Print what real DDP does with each job, as JSON lines.")
    parser.add_argument("jobs", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=12)
    args = parser.parse_args()
    with RealDdp() as ddp:
        for job in args.jobs:
            seen = dataclasses.asdict(ddp.observe(job, args.seeds, args.steps))
            print(json.dumps({"job": str(job), **seen}), flush=True)


if __name__ == "__main__":
    # The ranks must unpickle requests under this module's real name.
    from differential import real_ddp

    real_ddp.main()
