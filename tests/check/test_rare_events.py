"""Branches too rare for a real run to show, and look-alikes that can never be taken."""

import pytest

from check.running import check, results, source_line, write_jobs

TEMPLATE = """
import itertools, random
from random import random as bound_early
import numpy as np
import torch
import torch.distributed as dist
from torch import nn

GLOBAL_STEP = 0

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(8, 8), nn.Linear(8, 2)
        self.steps, self.count = 0, itertools.count()
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))
        {setup}

    def forward(self, x, labels):
        global GLOBAL_STEP
        GLOBAL_STEP += 1
        self.steps += 1
        self.seen += 1
        if {skip}:
            return self.head(x)
        return self.head(self.body(x))

def job():
    return Model(), lambda ddp: ddp(torch.randn(4, 8), torch.randint(6, (32,))).sum()
"""
GENERATOR = "self.rng = np.random.default_rng()"
RARE = {
    "torch_scalar": "torch.rand(()) < 0.001",
    "torch_item": "torch.rand(1).item() > 0.999",
    "torch_list": "torch.rand(3).tolist()[1] < 0.001",
    "torch_bernoulli": "torch.bernoulli(torch.tensor(0.001))",
    "torch_randint": "torch.randint(1000, ()) == 417",
    "torch_normal": "torch.randn(()) > 3.1",
    "torch_multinomial": "torch.tensor([0.999, 0.001]).multinomial(1) == 1",
    "one_of_many": "(torch.rand(100) < 0.00001).any()",
    "random": "random.random() < 0.001",
    "bound_early": "bound_early() < 0.001",
    "narrow_interval": "0.4 < random.random() < 0.401",
    "random_randint": "random.randint(0, 999) == 500",
    "random_choices": "random.choices('abc', [499, 1, 500]) == ['b']",
    "scaled": "int(random.random() * 1000) == 0",
    "numpy": "np.random.uniform() < 0.001",
    "numpy_vector": "np.random.rand(6)[2] < 0.001",
    "numpy_binomial": "np.random.binomial(1, 0.001)",
    "numpy_generator": "self.rng.random() < 0.001",
    "two_at_once": "random.random() < 0.03 and torch.rand(()) > 0.97",
    "empty_target": "not (labels == 0).any()",
    "attribute_counter": "self.steps > 10_000",
    "global_counter": "GLOBAL_STEP == 10_000",
    "itertools_counter": "next(self.count) % 5000 == 4999",
    "buffer_counter": "self.seen >= 10_000",
    "scaled_counter": "self.steps / 20_000 > 0.5",
}
IMPOSSIBLE = {
    "rate_zero": "torch.rand(()) < 0.0",
    "rate_one": "random.random() >= 1.0",
    "outside_range": "np.random.uniform(2, 3) < 1",
    "counter_below_start": "self.steps < 0",
    "huge_input": "x.abs().max() > 1000",
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    sources = {
        name: TEMPLATE.format(skip=skip, setup=GENERATOR if "rng" in skip else "")
        for name, skip in (RARE | IMPOSSIBLE).items()
    }
    return check(write_jobs(tmp_path_factory.mktemp("rare"), sources))


@pytest.mark.parametrize("name", RARE)
def test_rare_branch_is_found(name, reports):
    default, find, static = results(reports[name])
    assert (default != "ok", find, static != "ok") == (True, "ok", True)
    finding = reports[name]["findings"][0]
    assert (finding["rule"], finding["parameters"]) == ("conditional-parameter", ["body.weight", "body.bias"])


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_impossible_branch_leaves_the_verdicts_ok(name, reports):
    assert results(reports[name]) == ["ok", "ok", "ok"]


@pytest.mark.parametrize("name", ["torch_scalar", "random", "narrow_interval", "torch_randint", "numpy"])
def test_odds_are_stated(name, reports):
    assert "about 1 step in 1000" in reports[name]["findings"][0]["location"]["message"]


def test_counter_failure_names_its_step(reports):
    assert reports["attribute_counter"]["verdicts"]["default"]["step"] == 10_002


def test_forced_branch_is_only_a_warning(reports):
    finding = reports["huge_input"]["findings"][0]
    assert (finding["severity"], finding["rule"]) == ("warning", "conditional-parameter")
    assert finding["message"].startswith("if one rank ever")


def test_a_library_that_fills_a_cache_is_not_blamed(tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "memo.py").write_text(
        "known = set()\ndef note(x):\n    if x not in known:\n        known.add(x)\n"
    )
    source = f"""
        import sys, torch
        sys.path.append({str(library)!r})
        import memo

        class Model(torch.nn.ModuleList):
            steps = 0

            def forward(self, x):
                memo.note(len(x))
                self.steps += 1
                return self[self.steps % 2](x)

        def job():
            return Model(torch.nn.Linear(2, 2) for _ in range(2)), torch.ones(2)
    """
    report = check(write_jobs(tmp_path, {"job": source}))["job"]
    assert {source_line(each["location"]) for each in report["findings"]} == {
        "return self[self.steps % 2](x)"
    }
