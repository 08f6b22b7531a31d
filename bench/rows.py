"""The benchmark's comparisons. Each yields lines of the table."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import graphs, launches
from bench.lines import (
    CLEAN,
    DDPLINT,
    FINDINGS,
    WORKLOADS,
    Line,
    Measured,
    Setup,
    at_most,
    baseline,
    faster,
    times,
)
from bench.measure import Command, Cost, alternate, run, total_megabytes

MANY_JOBS = 20
ROUNDS_OF_QUICK_COMMANDS = 5


def _check(*arguments: str | Path) -> Command:
    return [DDPLINT, "check", "--isolated", *arguments]


def against_training(work: str, name: str, setup: Setup) -> Iterator[Line]:
    file = WORKLOADS / name
    ours, floor = alternate([(_check("--no-cache", file), CLEAN), baseline("floor", file)], setup.rounds)
    yield at_most(work, "the floor", ours, floor, 1.3)
    yield faster(work, "the `grad is None` loop", ours, run(*baseline("loop", file)))
    yield faster(work, "two-rank DDP", ours, run(*baseline("ddp", file)), 15)


def against_floor(
    work: str, name: str, exits: tuple[int, ...], ratio: float, megabytes: int, setup: Setup
) -> Iterator[Line]:
    commands = [(_check("--no-cache", WORKLOADS / name), exits), baseline("floor", WORKLOADS / name)]
    ours, floor = alternate(commands, setup.rounds)
    yield at_most(work, "the floor", ours, floor, ratio)
    our_memory, floor_memory = (total_megabytes(*command) for command in commands)
    more = our_memory - floor_memory
    measured = f"{more:+.0f} MB (above {floor_memory:.0f} MB)"
    yield Line(work, "the floor's memory", measured, f"at most +{megabytes} MB", more <= megabytes)


def script(setup: Setup) -> Iterator[Line]:
    file = WORKLOADS / "lora_7b.py"
    ours, floor = alternate(
        [([DDPLINT, "run", "--no-cache", file], CLEAN), baseline("floor", file)], setup.rounds
    )
    yield at_most("`run` on a `Trainer` LoRA fine-tune, 7B", "the floor", ours, floor, 3)


def sharded(setup: Setup) -> Iterator[Line]:
    file, work = WORKLOADS / "fsdp_70b.py", "`run` on a 70B Llama under FSDP2, 64 ranks"
    command: Measured = [DDPLINT, "run", "--no-cache", "--nnodes=8", "--nproc-per-node=8", file], CLEAN
    ours, floor = alternate([command, baseline("floor", file)], setup.rounds)
    yield at_most(work, "the floor", ours, floor, 4)
    memory = total_megabytes(*command)
    yield Line(work, "its memory", f"{memory:.0f} MB", "at most 2048 MB", memory <= 2048)


def cache(setup: Setup) -> Iterator[Line]:
    file = WORKLOADS / "gpt2.py"
    cached = _check("--cache-dir", setup.folder / "cache", file), CLEAN
    first = run(*cached)
    ours, floor = alternate([cached, baseline("floor", file)], setup.rounds)
    yield Line(
        "GPT-2, filling the cache",
        "the floor",
        f"{first.seconds / floor.seconds:.2f} x ({times(first, floor)})",
    )
    yield faster("GPT-2, from the cache", "the floor", ours, floor, 100)


def many_jobs(setup: Setup) -> Iterator[Line]:
    files = [shutil.copy(WORKLOADS / "gpt2.py", setup.folder / f"job{i}.py") for i in range(MANY_JOBS)]
    together = _check("--no-cache", *files)
    one, ours = run(_check("--no-cache", files[0]), CLEAN), run(together, CLEAN)
    work, cores = f"{MANY_JOBS} GPT-2 jobs in one command", os.sched_getaffinity(0)
    yield faster(work, f"{MANY_JOBS} times one job", ours, Cost(one.seconds * MANY_JOBS, 0))
    on_one_core = run(["taskset", "--cpu-list", str(min(cores)), *together], CLEAN)
    yield faster(f"{work}, on {len(cores)} cores", "the same on one core", ours, on_one_core)


def _growth(work: str, smaller: str, small: Cost, large: Cost) -> Iterator[Line]:
    yield at_most(work, smaller, large, small, 12)
    ratio = large.largest_megabytes / small.largest_megabytes
    measured = f"{ratio:.1f} x ({large.largest_megabytes:.0f} MB against {small.largest_megabytes:.0f} MB)"
    yield Line(work, f"the memory of {smaller}", measured, "at most 12 x", ratio <= 12)


def nodes(setup: Setup) -> Iterator[Line]:
    commands: list[Measured] = [([sys.executable, "-c", "import os, torch; os._exit(0)"], CLEAN)]
    for size in (100_000, 1_000_000):
        graphs.write_deep_graph(path := setup.folder / f"nodes{size}.json", size)
        commands.append((_check(path), FINDINGS))
    importing, small, large = alternate(commands, ROUNDS_OF_QUICK_COMMANDS)
    yield from _growth("A graph of 1,000,000 nodes", "100,000", small, large)
    yield at_most("A graph of 1,000,000 nodes", "`import torch`", large, importing, 1)


def branches(setup: Setup) -> Iterator[Line]:
    commands = []
    for count in (100, 1000):
        source, archive, graph = (setup.folder / f"branches{count}.{end}" for end in ("py", "pt", "json"))
        graphs.write_branching_model(source, count)
        run([sys.executable, source, archive], CLEAN)
        run(_check("--no-cache", "--save-graph", graph, archive), FINDINGS)
        commands.append((_check(graph), FINDINGS))
    small, large = alternate(commands, ROUNDS_OF_QUICK_COMMANDS)
    yield from _growth("A graph of 1,000 independent branches", "100", small, large)


def archive(setup: Setup) -> Iterator[Line]:
    file = setup.folder / "resnet50.pt"
    run(*baseline("save_resnet", file))
    check = _check("--no-cache", file), CLEAN
    run(*check)  # The reader is compiled once for each torch.
    ours, step = alternate([check, baseline("archive_step", file)], setup.rounds)
    yield faster("A scripted ResNet-50", "loading it and one step", ours, step, 1)


ROWS: dict[str, Callable[[Setup], Iterator[Line]]] = {
    "gpt2": partial(against_training, "GPT-2, 4 x 512 tokens", "gpt2.py"),
    "vit": partial(against_training, "open_clip ViT-L-14, batch 4", "vit_l_14.py"),
    "llama": partial(against_floor, "Llama, 70B, 2,048 tokens", "llama_70b.py", CLEAN, 2, 300),
    "mixtral": partial(against_floor, "Mixtral, 47B, 2,048 tokens", "mixtral_47b.py", CLEAN, 3, 600),
    "m2m100": partial(against_floor, "M2M100 with LayerDrop", "m2m100.py", FINDINGS, 3, 600),
    "script": script,
    "launch": launches.whole,
    "scale": launches.scale,
    "watch": launches.watch,
    "crash": launches.crash,
    "sharded": sharded,
    "cache": cache,
    "many": many_jobs,
    "nodes": nodes,
    "branches": branches,
    "archive": archive,
}
