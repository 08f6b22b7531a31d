import copy
import threading

import pytest
import torch
from torch import nn

import ddplint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        x = self.body(x)
        return x + self.head(x).detach()


def test_a_live_model_is_reported_on_and_left_as_it_was():
    model, batch = Net(), torch.randn(2, 4)
    model(batch).sum().backward()
    state, gradient = copy.deepcopy(model.state_dict()), model.body[0].weight.grad.clone()
    generator = torch.get_rng_state()

    report = ddplint.check(model, lambda ddp: ddp(batch).sum())

    (finding,) = report.findings
    assert (finding.rule, finding.parameters) == ("detached-parameter", ["head.weight", "head.bias"])
    assert (finding.location.file, finding.location.line) == (
        __file__,
        Net.forward.__code__.co_firstlineno + 2,
    )
    assert (report.verdict.result, report.verdicts["find_unused_parameters"].result) == ("fails", "ok")
    assert not report
    with pytest.raises(
        AssertionError, match=r"(?s)^Net\n.*error\[detached-parameter\].*self\.head\(x\)\.detach"
    ):
        report.assert_clean()
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(model.body[0].weight.grad, gradient)
    assert torch.equal(torch.get_rng_state(), generator)
    assert not torch.distributed.is_initialized()


def test_a_job_function_with_a_setting_and_an_ignored_rule():
    report = ddplint.check(lambda: (Net(), torch.randn(2, 4)), static_graph=True, ignore=["*:head.*"])
    report.assert_clean()
    assert report.setting == "static_graph"
    assert "detached-parameter" in [finding.rule for finding in report.ignored]


def test_what_cannot_be_checked_raises():
    model = Net()
    with pytest.raises(TypeError, match="and a step"):
        ddplint.check(model)
    with pytest.raises(ddplint.CheckError, match="the nearest is `unused-output`"):
        ddplint.check(model, torch.randn(2, 4), ignore=["unused-outputs"])
    with pytest.raises(ddplint.CheckError, match="ZeroDivisionError"):
        ddplint.check(model, lambda ddp: 1 / 0)
    model.lock = threading.Lock()
    with pytest.raises(ddplint.CheckError, match="cannot copy Net"):
        ddplint.check(model, torch.randn(2, 4))
