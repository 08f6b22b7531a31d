"""Jobs that write to their state. Each starts as one process, which has to notice that it needs two."""

import pytest

from check.running import check, results, shown_lines, write_jobs

PRELUDE = """
import copy
import random
import torch
import torch.distributed as dist
from torch import nn

def job():
    model = nn.Linear(300, 300)
    model.register_buffer("centre", torch.zeros(300))
    optimizer = torch.optim.Adam(model.parameters())
    more = set_up(model, optimizer)

    def step(ddp):
        x = torch.randn(4, 300)
        optimizer.zero_grad()
        (ddp(x) - model.centre - sum(more)).square().mean().backward()
        optimizer.step()
        with torch.no_grad():
            after(model, optimizer, x)

    return model, step

def set_up(model, optimizer):
    return []

def after(model, optimizer, x):
    pass
"""
FAULTS = {
    "number_from_data": (
        "divergent-write",
        "model.weight.mul_(x.max().item())",
        "def after(model, optimizer, x):\n    model.weight.mul_(x.max().item())",
    ),
    "rare_revival": (
        "divergent-write",
        "model.weight[0] = x[0]",
        "def after(model, optimizer, x):\n    if random.random() < 1e-3:\n        model.weight[0] = x[0]",
    ),
    "assigned_data": (
        "divergent-write",
        "model.weight.data = model.weight * x[0]",
        "def after(model, optimizer, x):\n    model.weight.data = model.weight * x[0]",
    ),
    "assigned_buffer": (
        "overwritten-buffer",
        "model.centre = model.centre / 2 + x[0]",
        "def after(model, optimizer, x):\n    model.centre = model.centre / 2 + x[0]",
    ),
    "rate_from_data": (
        "divergent-update",
        'optimizer.param_groups[0]["lr"] = x.std().item()',
        'def after(model, optimizer, x):\n    optimizer.param_groups[0]["lr"] = x.std().item()',
    ),
    "moments_cleared_on_one_rank": (
        "divergent-update",
        "if dist.get_rank() == 0:",
        "def after(model, optimizer, x):\n    if dist.get_rank() == 0:\n        optimizer.state.clear()",
    ),
    "trained_outside_any_module": (
        "divergent-update",
        "shift = torch.zeros(300, requires_grad=True)",
        "def set_up(model, optimizer):\n    shift = torch.zeros(300, requires_grad=True)\n"
        '    optimizer.add_param_group({"params": [shift]})\n    return [shift]',
    ),
}
MEANT = {
    "first_rank_sets_buffer": "def after(model, optimizer, x):\n"
    "    model.centre += x[0] * (dist.get_rank() == 0)",
    "broadcast_later": "def after(model, optimizer, x):\n    model.weight[0] = x[0]\n"
    "    dist.broadcast(model.weight, 0)",
    "shared_rare_draw": "shared = torch.Generator().manual_seed(1)\ndef after(model, optimizer, x):\n"
    "    draw = torch.rand((), generator=shared)\n    if draw < 1e-3:\n        model.weight.mul_(draw)",
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    sources = {name: source for name, (_, _, source) in FAULTS.items()} | MEANT
    return check(write_jobs(tmp_path_factory.mktemp("replicas"), sources, PRELUDE))


@pytest.mark.parametrize("name", FAULTS)
def test_the_line_at_which_the_ranks_part_is_shown(name, reports):
    rule, line, _ = FAULTS[name]
    (finding,) = (each for each in reports[name]["findings"] if each["severity"] == "error")
    assert finding["rule"] == rule
    assert line in shown_lines(finding)[:2]
    assert reports[name]["verdicts"]["default"]["failures"] == ["parted_replicas"]


@pytest.mark.parametrize("name", MEANT)
def test_what_is_meant_runs(name, reports):
    assert results(reports[name]) == ["ok"] * 3
