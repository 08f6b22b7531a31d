"""Scripts whose replicas part, and one whose state differs only on purpose."""

import json

import pytest

from check.running import FIXTURES, ddplint, shown_lines
from script.running import run

REPLICAS = FIXTURES / "replicas"
MEANT = REPLICAS / "meant.py"


def faults_in(report):
    return [
        finding
        for finding in report["findings"]
        if finding["severity"] != "advice" and report["setting"] in finding["settings"]
    ]


def test_what_is_meant_is_not_reported_with_hollow_weights(tmp_path):
    code, report = run("--no-cache", MEANT, "large", cwd=tmp_path)
    assert (code, faults_in(report)) == (0, [])


@pytest.mark.parametrize(
    ("fault", "rule", "line"),
    [
        ("guard", "skipped-update", "if worst.item() > 1e6:"),
        pytest.param("clip", "divergent-update", "nn.utils.clip_grad_norm_(", marks=pytest.mark.slow),
        ("plateau", "divergent-update", "scheduler.step("),
    ],
)
def test_a_fault_is_found_with_hollow_weights(fault, rule, line, tmp_path):
    code, report = run("--no-cache", MEANT, "large", fault, cwd=tmp_path)
    (finding,) = faults_in(report)
    assert (code, finding["rule"], finding["severity"]) == (1, rule, "error")
    assert report["verdicts"]["default"]["failures"] == ["parted_replicas"]
    assert any(shown.startswith(line) for shown in shown_lines(finding)[:2])


@pytest.mark.parametrize(
    ("script", "rule", "line"),
    [
        ("moved_and_back", "unsynced-parameter", "model.to(gpu)"),
        ("frozen_by_train", "frozen-after-wrap", "self[0].requires_grad_(False)"),
        pytest.param(
            "trainer_without_wrapper",
            "unreduced-gradient",
            "return (self.model(**inputs)",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_reported_faults(script, rule, line, tmp_path):
    code, report = run("--no-cache", REPLICAS / f"{script}.py", cwd=tmp_path)
    assert (code, {finding["rule"] for finding in faults_in(report)}) == (1, {rule})
    assert any(shown.startswith(line) for each in faults_in(report) for shown in shown_lines(each))


@pytest.mark.parametrize(
    ("faults", "outcome"), [pytest.param([], "ok", marks=pytest.mark.slow), (["main"], "parted_replicas")]
)
def test_real_ranks_agree(faults, outcome, tmp_path):
    done = ddplint("verify", "--output-format", "json", "run", MEANT, "small", *faults, cwd=tmp_path)
    (report,) = json.loads(done.stdout)["targets"]
    seen = report["observed"]["default"]
    assert [finding["rule"] for finding in faults_in(report)] == ["skipped-update"] * len(faults)
    assert (seen["outcome"], seen["status"]) == (outcome, "confirmed")
    assert ("body.0.weight" in seen["parted"]) == bool(faults)


@pytest.mark.parametrize(("faults", "rules"), [([], []), (["unjoined"], ["skipped-update"])])
def test_local_sgd_may_take_very_unequal_numbers_of_steps(faults, rules, tmp_path):
    code, report = run(REPLICAS / "local_sgd.py", *faults, cwd=tmp_path)
    assert (code, [finding["rule"] for finding in faults_in(report)]) == (len(rules), rules)


CLIPPED = """
import torch, torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(6):
    for weight in model.parameters():
        weight.data.clamp_(-9, 9)
    optimizer.zero_grad()
    model(torch.randn(4, 4)).sum().backward()
    if step == 2 and dist.get_rank() == 1:
        optimizer.zero_grad()
    optimizer.step()
"""


def test_a_write_that_changes_nothing_mends_no_skipped_update(tmp_path):
    (tmp_path / "train.py").write_text(CLIPPED)
    code, report = run("train.py", cwd=tmp_path)
    assert (code, [finding["rule"] for finding in faults_in(report)]) == (1, ["skipped-update"])


LAST_ROUND = """
import sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
net = torch.nn.Linear(4, 2)
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(3):
    for x in torch.randn(4, 2, 4):
        model(x).sum().backward()
        optimizer.step()
    if epoch == 2 and dist.get_rank() == 0 and sys.argv[1] == "inside":
        net.weight.data.clamp_(-0.1, 0.1)
if dist.get_rank() == 0 and sys.argv[1] == "after":
    net.weight.data.mul_(0.5)
"""


@pytest.mark.parametrize(("place", "rules"), [("inside", ["divergent-write"]), ("after", [])])
def test_a_write_in_the_last_round_parts_the_ranks_and_one_after_training_does_not(place, rules, tmp_path):
    (tmp_path / "train.py").write_text(LAST_ROUND)
    _, report = run("train.py", place, cwd=tmp_path)
    assert [finding["rule"] for finding in faults_in(report)] == rules
