"""The rows for `run`: a whole launch of eight ranks under each framework."""

from __future__ import annotations

import contextlib
import os
import pty
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.lines import CLEAN, DDPLINT, FINDINGS, WORKLOADS, Line, Measured, Setup, at_most, baseline, faster
from bench.measure import Command, Cost, alternate, run

LAUNCHES = WORKLOADS / "launches"
FRAMEWORKS = {
    "torch": "plain torch",
    "accelerate": "accelerate",
    "trainer": "`Trainer`",
    "lightning": "Lightning",
}
_WAITING = b"waiting for changes"


def _run(script: Path, *options: str | Path) -> Command:
    return [DDPLINT, "run", "--isolated", *options, "--nproc-per-node", "8", script]


@contextlib.contextmanager
def _on_terminal(command: Command, folder: Path) -> Iterator[Callable[[bytes], Cost]]:
    """Gives a function that waits until the terminal shows a text, and says how long that took."""
    terminal, its_end = pty.openpty()
    variables = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(command, cwd=folder, env=variables, stdout=its_end, stderr=its_end)
    os.close(its_end)

    def wait_for(text: bytes) -> Cost:
        start, shown = time.perf_counter(), b""
        while text not in shown:
            shown += os.read(terminal, 1 << 16)  # Raises if the command ends first.
        return Cost(time.perf_counter() - start, 0)

    try:
        yield wait_for
    finally:
        process.terminate()
        process.wait()
        os.close(terminal)


def whole(setup: Setup) -> Iterator[Line]:
    ratios = []
    for name, framework in FRAMEWORKS.items():
        script, work = LAUNCHES / f"with_{name}.py", f"`run`, M2M100 on 8 ranks, {framework}"
        ours, floor = alternate(
            [(_run(script, "--no-cache"), FINDINGS), baseline("floor", script)], setup.rounds
        )
        ratios.append(ours.seconds / floor.seconds)
        yield at_most(work, "the floor", ours, floor, 3)
        with _on_terminal(_run(script, "--no-cache"), setup.folder) as wait_for:
            yield at_most(f"{work}: the first finding", "the floor", wait_for(b"so far: "), floor, 1.3)
        cached = _run(script, "--cache-dir", setup.folder / "cache"), FINDINGS
        run(*cached)
        yield faster(f"{work}: from the cache", "the floor", alternate([cached], setup.rounds)[0], floor, 50)
    median = statistics.median(ratios)
    yield Line("`run`, the median of the four", "the floor", f"{median:.2f} x", "at most 2 x", median <= 2)


def _after_edit(command: Command, file: Path, old: str, new: str, pause: Cost) -> Cost:
    """From the save to the report. A person reads the last report and types for at least `pause`."""
    with _on_terminal(command, file.parent) as wait_for:
        wait_for(_WAITING)
        time.sleep(pause.seconds)
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        return wait_for(_WAITING)


def watch(setup: Setup) -> Iterator[Line]:
    folder = shutil.copytree(LAUNCHES, setup.folder / "project")
    script, job = folder / "with_torch.py", Path(shutil.copy(WORKLOADS / "gpt2.py", folder))

    floor, command = run(*baseline("floor", script)), _run(script, "--watch", "--no-cache")
    ours = _after_edit(
        command, folder / "layer_drop.py", "use_cache=False", "use_cache=False, dropout=0.2", floor
    )
    yield at_most("`run --watch`, after an edit to the model", "the floor", ours, floor, 0.3)

    floor, command = (
        run(*baseline("floor", job)),
        [DDPLINT, "check", "--isolated", "--watch", "--no-cache", job],
    )
    ours = _after_edit(command, job, "GPT2Config()", "GPT2Config(resid_pdrop=0.2)", floor)
    yield at_most("`check --watch`, after an edit to GPT-2", "the floor", ours, floor, 0.3)


def crash(setup: Setup) -> Iterator[Line]:
    launch: Command = ["--nproc-per-node", "2", LAUNCHES / "tiny.py"]
    ours: Command = [DDPLINT, "run", "--isolated", "--no-cache", *launch]
    real: Command = [sys.executable, "-m", "torch.distributed.run", "--standalone", *launch]
    costs = alternate([(ours, FINDINGS), (real, (1,))], setup.rounds)
    yield at_most("`run`, a tiny model that crashes at once", "two Gloo ranks", costs[0], costs[1], 1)


def scale(setup: Setup) -> Iterator[Line]:
    def launch(nodes: int, epochs: int) -> Measured:
        return [*_run(LAUNCHES / "healthy.py", "--no-cache", f"--nnodes={nodes}"), str(epochs)], CLEAN

    usual, wide, long = alternate([launch(1, 100), launch(128, 100), launch(1, 1000)], setup.rounds)
    yield at_most("`run`, ResNet-50 on 1,024 ranks", "8 ranks", wide, usual, 1.5)
    yield at_most("`run`, ResNet-50 for 1,000 epochs", "100 epochs", long, usual, 1.5)
