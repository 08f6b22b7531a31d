"""Capture leaves out kernels and repeated backwards, and takes steps back. None may hide a failure."""

import pytest

from check.running import check, results, write_jobs

TEMPLATE = """
import random
import torch
import torch.distributed as dist
from torch import nn

class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if dist.get_rank() == 0:
            dist.barrier()
        return gradient

def meet_on_one_rank(gradient):
    if dist.get_rank() == 0:
        dist.barrier()

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear({width}, {width}) for _ in range({depth})))
        self.head = nn.Linear({width}, 2)
        self.steps, self.skips, self.cache = 0, 0, None

    def forward(self, x):
        self.steps += 1
        x = self.layers(x)
        {line}
        return self.head(x)

def job():
    model = Model()

    def step(ddp):
        ddp(torch.randn(256, {width})).sum().backward()
        assert all(parameter.grad is not None for parameter in model.layers.parameters())

    return model, step
"""
LARGE = {
    # A backward that had run would have freed the saved tensor, and reading it would raise.
    "plain": "if self.steps == 3: self.cache._saved_mat1\n        self.cache = x.grad_fn",
    "late_hook": "if self.steps == 3: x.register_hook(meet_on_one_rank)",
    "late_function": "if self.steps == 3: x = Gate.apply(x)",
    "late_cut": "if self.steps == 3: return x",
}
HOLLOW = {
    "error_after_a_read": "x.view(int(x.sum()) * 0)",
    "write_that_fits": "x += torch.ones(1, 512)",
    "write_of_another_size": "x += torch.ones(3)",
    "write_of_more_axes": "x.copy_(torch.ones(1, 1, 512))",
}
SMALL = {
    # Trials that were not taken back would move the counter on, or fill the cache.
    "draw_in_one_step": "if self.steps == 1 and random.random() < 0.001: return x",
    "draw_before_cache": "if random.random() < 0.999 and self.cache is None: self.cache = x.detach()\n"
    "        if self.cache is None and random.random() < 0.001: return x",
    "kernel_in_rare_branch": "if random.random() < 0.001: raise RuntimeError('no kernel for the CPU')",
    "own_check_in_rare_branch": "assert random.random() > 0.001",
    "kernel_after_a_jump": "if self.steps > 5000: raise RuntimeError('no kernel for the CPU')",
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    sources = {name: TEMPLATE.format(line=line, width=512, depth=60) for name, line in LARGE.items()}
    sources |= {name: TEMPLATE.format(line=line, width=4, depth=1) for name, line in SMALL.items()}
    return check(write_jobs(tmp_path_factory.mktemp("shortcuts"), sources))


@pytest.fixture(scope="module")
def hollow_reports(tmp_path_factory):
    sources = {name: TEMPLATE.format(line=line, width=512, depth=1) for name, line in HOLLOW.items()}
    return check(write_jobs(tmp_path_factory.mktemp("hollow"), sources), "--weights", "hollow")


def test_a_backward_that_is_left_out_still_leaves_gradients(reports):
    assert results(reports["plain"]) == ["ok", "ok", "ok"]


def test_an_error_says_if_a_value_was_made_up_before_it(hollow_reports):
    headline, doubt, *_ = hollow_reports["error_after_a_read"]["error"].splitlines()
    assert "is invalid for input" in headline
    assert "error_after_a_read.py:32 read a value that ddplint had made up" in doubt
    assert "made up" not in hollow_reports["write_of_another_size"]["error"]


def test_a_write_that_is_left_out_must_still_fit(hollow_reports):
    assert results(hollow_reports["write_that_fits"]) == ["ok", "ok", "ok"]
    assert "shape [3] to shape [256, 512]" in hollow_reports["write_of_another_size"]["error"]
    assert "shape [1, 1, 512] to shape [256, 512]" in hollow_reports["write_of_more_axes"]["error"]


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("late_hook", "divergent-collective"),
        ("late_function", "divergent-collective"),
        ("late_cut", "conditional-parameter"),
        ("draw_in_one_step", "conditional-parameter"),
        ("draw_before_cache", "conditional-parameter"),
    ],
)
def test_the_failure_is_found(name, rule, reports):
    assert results(reports[name])[0] in ("fails", "may_fail")
    assert reports[name]["findings"][0]["rule"] == rule


@pytest.mark.parametrize("name", ["kernel_in_rare_branch", "kernel_after_a_jump"])
def test_a_path_that_cannot_be_run_is_not_clean(name, reports):
    assert results(reports[name]) == ["unknown"] * 3
    assert "no kernel" in reports[name]["verdicts"]["default"]["limits"][0]["message"]


def test_a_path_that_the_job_itself_refuses_is_noted(reports):
    report = reports["own_check_in_rare_branch"]
    assert results(report) == ["ok", "ok", "ok"]
    assert "AssertionError" in report["caveats"][0]["message"]
