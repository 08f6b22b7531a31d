"""Jobs for the tests of verify. Each is named as jobs.py:FUNCTION."""

import itertools
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


class Gated(nn.Module):
    def __init__(self, gate):
        super().__init__()
        self.gate = gate
        self.first = nn.Linear(4, 4)
        self.second = nn.Linear(4, 4)

    def forward(self, x):
        x = self.first(x)
        return self.second(x) if self.gate() else x


def loss_of(ddp):
    return nn.functional.mse_loss(ddp(torch.randn(2, 4)), torch.randn(2, 4))


def is_real(ddp):
    """Lets a job do under verify what the analysis could not foresee."""
    return isinstance(ddp.reducer, torch._C._distributed_c10d.Reducer)


def clean():
    return Gated(lambda: True), loss_of


def unused_layer():
    model = Gated(lambda: False)
    return model, loss_of


def rare_torch_drop():
    return Gated(lambda: torch.rand(()) >= 0.001), loss_of


def rare_python_drop():
    return Gated(lambda: random.random() >= 0.001), loss_of


def late_drop():
    steps = itertools.count(1)
    return Gated(lambda: next(steps) < 5000), loss_of


def layer_on_one_rank():
    return Gated(lambda: dist.get_rank() == 0), loss_of


def hidden_layer_on_example_inputs():
    class Listed(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(4, 4)
            self.layers = [nn.Linear(4, 4)]

        def forward(self, x):
            return self.head(self.layers[0](x))

    return Listed(), torch.randn(2, 4)


def own_wrapper_optimizer_and_cuda():
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))).to(
        "cuda"
    )
    scale = nn.Parameter(torch.ones((), device="cuda"))
    optimizer = torch.optim.SGD([*model.parameters(), scale], lr=0.1)
    wrapper = nn.parallel.DistributedDataParallel(model, device_ids=[int(os.environ["LOCAL_RANK"])])

    def step(_):
        (scale * wrapper(torch.randn(2, 4).to("cuda"))[0].sum()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return wrapper, step


def backward_on_one_rank():
    def step(ddp):
        loss = loss_of(ddp)
        if dist.get_rank() == 0:
            loss.backward()

    return nn.Linear(4, 4), step


def logging_on_one_rank():
    def step(ddp):
        if dist.get_rank() == 0:
            dist.all_reduce(torch.ones(1, device=ddp.device))
        return loss_of(ddp)

    return nn.Linear(4, 4), step


def message_taken_in_the_next_step():
    """Rank 0 cannot end a step before rank 1 has begun the next, so an audit between them must give way."""
    steps = itertools.count(1)

    def step(ddp):
        number = next(steps)
        if is_real(ddp) and (dist.get_rank(), number) == (1, 3):
            dist.send(torch.ones(1), 0)
        loss_of(ddp).backward()
        if is_real(ddp) and (dist.get_rank(), number) == (0, 2):
            dist.recv(torch.ones(1), 1)

    return nn.Linear(4, 4), step


def surprise(action):
    def step(ddp):
        if is_real(ddp) and dist.get_rank() == 1:
            action()
        return loss_of(ddp)

    return nn.Linear(4, 4), step


def unforeseen_barrier():
    return surprise(dist.barrier)


def killed_rank():
    return surprise(lambda: os.kill(os.getpid(), signal.SIGKILL))


def out_of_memory():
    return surprise(lambda: torch.empty(2**60, dtype=torch.uint8))


def past_the_memory_limit():
    return surprise(lambda: os.kill(os.getpid(), signal.SIGPWR))  # As the command's keeper would.


def sleeping_rank():
    return surprise(lambda: time.sleep(1000))


def own_error():
    return surprise(lambda: {}["missing"])


def unforeseen_cure():
    model = Gated(lambda: False)

    def step(ddp):
        model.gate = lambda: is_real(ddp)
        return loss_of(ddp)

    return model, step


def falsified_parameters():
    model = Gated(lambda: False)
    model.third = nn.Linear(4, 4)

    def step(ddp):
        model.gate = lambda: is_real(ddp)
        return loss_of(ddp)

    return model, step


def falsified_line():
    def step(ddp):
        if dist.get_rank() == 0 and is_real(ddp):
            dist.all_reduce(torch.ones(1))
        elif dist.get_rank() == 0:
            dist.all_reduce(torch.ones(1))  # predicted
        return loss_of(ddp)

    return nn.Linear(4, 4), step


def falsified_kind():
    def step(ddp):
        if dist.get_rank() == 0 and not is_real(ddp):
            dist.barrier()
        return loss_of(ddp.module if is_real(ddp) else ddp)

    return nn.Linear(4, 4), step


def starts_a_daemon():
    """Writes the ids of a rank and of a process that has left its session, and never ends."""

    def start():
        daemon = subprocess.Popen(["sleep", "1000"], start_new_session=True, stdout=sys.stderr)
        Path("pids.new").write_text(f"{os.getpid()} {os.getppid()} {daemon.pid}")
        Path("pids.new").rename("pids")
        time.sleep(1000)

    return surprise(start)
