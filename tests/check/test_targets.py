"""Targets that misbehave, and the forms that a target can take."""

import pytest

from check.running import check, results, write_jobs

PRELUDE = """
import os, sys, torch
import torch.distributed as dist
from torch import nn
def step(ddp):
    return ddp(torch.randn(4, 8)).sum()
"""
CLEAN = "def job(): return nn.Linear(8, 2), step\n"
BROKEN = {
    "raises": ("def job(): raise KeyError('no such split')", "KeyError: 'no such split'"),
    "step_raises": ("def job(): return nn.Linear(3, 2), step", "cannot be multiplied"),
    "syntax": ("def job(:", "SyntaxError"),
    "no_function": ("", "has no function `job`"),
    "returns_model": ("def job(): return nn.Linear(8, 2)", "returned Linear"),
    "returns_number": ("def job(): return nn.Linear(8, 2), lambda ddp: 1.5", "`step` returned float"),
    "exits": ("print('giving up'); sys.exit(0)", "giving up"),
    "exits_in_step": ("def job(): return nn.Linear(8, 2), lambda ddp: os._exit(0)", "ended with status 0"),
    "crashes": ("def job(): return nn.Linear(8, 2), lambda ddp: os.abort()", "SIGABRT"),
    "reads_input": ("def job(): input()", "EOFError"),
}
WORKING = {
    "a_patches": "nn.Linear.forward = lambda self, x: x @ self.weight.T\n" + CLEAN,
    "b_clean": CLEAN,
    "prints": "print('{not json'); os.write(2, b'noise')\n" + CLEAN,
    "imports_sibling": "from beside import Model\ndef job(): return Model(8, 2), step",
    "example_inputs": "def job(): return nn.GRU(8, 8), (torch.randn(3, 4, 8),)",
    "uses_cuda": """
        def job():
            return nn.Linear(8, 2).cuda(), lambda ddp: ddp(torch.ones(4, 8, device="cuda:0").to("cuda")).sum()
    """,
    "raises_later": """
        def job():
            batches = [torch.randn(4, 8)] * 2
            return nn.Linear(8, 2), lambda ddp: ddp(batches.pop()).sum()
    """,
    "in_eval_mode": "def job(): return nn.Sequential(nn.Linear(8, 2)).eval(), step",
    "uneven_with_join": """
        def job():
            def epoch(ddp):
                with ddp.join():
                    for _ in range(2 + dist.get_rank()):
                        step(ddp).backward()
            return nn.Linear(8, 2), epoch
    """,
    "sync_batch_norm_on_one_rank": """
        def job():
            def validating(ddp):
                if dist.get_rank() == 0:
                    with torch.no_grad():
                        ddp.module(torch.randn(4, 8))
                return step(ddp)
            return nn.Sequential(nn.Linear(8, 8), nn.SyncBatchNorm(8)), validating
    """,
    "sync_batch_norm": "def job(): return nn.Sequential(nn.Linear(8, 8), nn.SyncBatchNorm(8)), step",
    "second_wrapper": """
        def job():
            critic = nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
            return nn.Linear(8, 2), lambda ddp: critic(ddp(torch.randn(4, 8))).sum()
    """,
    "optimizer_before_reduction": """
        def job():
            model = nn.Linear(8, 2)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            def local(ddp):
                step(ddp.module).backward()
                optimizer.step()
                optimizer.zero_grad()
            return model, local
    """,
    "terabyte": """
        def job():
            model = nn.Sequential(*(nn.Linear(250_000, 250_000) for _ in range(4)))
            nn.init.trunc_normal_(torch.empty(1000, 1000), std=0.02, a=-0.04, b=0.04)
            return model, lambda ddp: ddp(torch.randn(1024, 250_000)).square().mean()
    """,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("targets")


@pytest.fixture(scope="module")
def reports(folder):
    (folder / "beside.py").write_text("from torch.nn import Linear as Model\n")
    sources = {name: source for name, (source, _) in BROKEN.items()} | WORKING
    return check([folder / "missing.py", *write_jobs(folder, sources, PRELUDE)])


@pytest.mark.parametrize("name", BROKEN)
def test_broken_job_gets_its_cause(name, reports):
    assert "verdicts" not in reports[name]
    assert BROKEN[name][1] in reports[name]["error"]
    assert "ddplint/capture" not in reports[name]["error"]


def test_missing_file(reports):
    assert "no such file" in reports["missing"]["error"]


@pytest.mark.parametrize(
    "name",
    [
        "b_clean",
        "prints",
        "imports_sibling",
        "example_inputs",
        "uses_cuda",
        "uneven_with_join",
        "sync_batch_norm",
        "terabyte",
    ],
)
def test_clean_job(name, reports):
    assert results(reports[name]) == ["ok", "ok", "ok"]


def test_a_patch_stays_in_its_own_target(reports):
    assert reports["a_patches"]["findings"][0]["parameters"] == ["bias"]


def test_giving_up_is_not_clean(reports):
    assert results(reports["raises_later"]) == ["unknown"] * 3
    assert "in step 3" in reports["raises_later"]["verdicts"]["default"]["limits"][0]["message"]


def test_eval_mode_is_pointed_out(reports):
    assert "eval mode" in reports["in_eval_mode"]["caveats"][0]["message"]


def test_sync_batch_norm_is_a_collective(reports):
    assert reports["sync_batch_norm_on_one_rank"]["findings"][0]["rule"] == "divergent-collective"


def test_a_wrapper_that_the_job_builds_averages_its_own_parameters(reports):
    assert results(reports["second_wrapper"])[0] == "ok"
    assert not [f for f in reports["second_wrapper"]["findings"] if "default" in f["settings"]]


def test_an_update_from_local_gradients_diverges(reports):
    assert reports["optimizer_before_reduction"]["verdicts"]["default"]["failures"] == ["silent_divergence"]


def test_named_function_in_a_module_and_picked_loss(folder):
    write_jobs(
        folder,
        {"models": "def other(): return nn.MultiheadAttention(8, 2), (torch.randn(3, 8),) * 3"},
        PRELUDE,
    )
    (finding, *_) = check(["models:other"], "--loss", "1", cwd=folder)["models"]["findings"]
    assert (finding["rule"], finding["parameters"]) == ("unused-output", ["out_proj.weight", "out_proj.bias"])
