"""What ddplint is measured against: python -m bench.baselines NAME FILE"""

from __future__ import annotations

import os
import runpy
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch

STEPS = 3
RANKS = 2


def _build(file: str) -> tuple[torch.nn.Module, Any]:
    return runpy.run_path(file)["job"]()


def floor(file: str) -> None:
    """Import the libraries, and build the model on the meta device."""
    sys.path.insert(0, os.path.dirname(file))
    job = runpy.run_path(file)["job"]
    with torch.device("meta"):
        job()


def loop(file: str) -> None:
    """One forward and backward, and then a look at each gradient."""
    model, step = _build(file)
    step(model).backward()
    print([name for name, p in model.named_parameters() if p.requires_grad and p.grad is None])


def ddp(file: str) -> None:
    """A few steps of real DDP on the CPU, with its default setting."""
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")  # As torchrun sets the first.
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (file, f"file://{folder}/store"), RANKS)


def _rank(rank: int, file: str, store: str) -> None:
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=RANKS)
    model, step = _build(file)
    wrapper = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(STEPS):
        wrapper.zero_grad()
        step(wrapper).backward()
    torch.distributed.destroy_process_group()


def save_resnet(file: str) -> None:
    import torchvision

    torch.jit.script(torchvision.models.resnet50()).save(file)


def archive_step(file: str) -> None:
    """Load an archive, and run one step on two images."""
    torch.jit.load(file)(torch.randn(2, 3, 224, 224)).sum().backward()


BASELINES: dict[str, Callable[[str], None]] = {
    function.__name__: function for function in (floor, loop, ddp, save_resnet, archive_step)
}

if __name__ == "__main__":
    BASELINES[sys.argv[1]](sys.argv[2])
    sys.stdout.flush()
    os._exit(0)  # ddplint skips torch's teardown too.
