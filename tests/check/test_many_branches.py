"""Many independent branches share their runs, and each is still blamed for its own parameter."""

import runpy

import pytest
import torch

from check.running import check, results, source_line
from differential.compare import disagreements
from differential.real_ddp import RealDdp

COUNT = 32
TEMPLATE = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Parameter(torch.ones(()))
        for name in {names}:
            setattr(self, name, torch.nn.Parameter(torch.ones(())))

    def forward(self, x):
        x = x * self.first
{body}
        return x

def job():
    return Model(), lambda ddp: ddp(torch.ones(2)).sum()
"""
SKIP = "if torch.rand(1).item() < 0.9:  # w{i}\n    x = x + self.w{i}"
RARELY_SKIP = SKIP.replace("0.9", "0.9999")
EITHER = "if torch.rand(1).item() < 0.5:  # w{i} v{i}\n    x = x + self.w{i}\nelse:\n    x = x * self.v{i}"
NESTED = (
    "if torch.rand(1).item() < 0.8:  # w{i} v{i}\n    x = x + self.w{i}\n"
    "    if torch.rand(1).item() < 0.8:  # v{i}\n        x = x * self.v{i}"
)
ALWAYS = "if torch.rand(1).item() < 0.5:\n    x = x + self.w{i}\nelse:\n    x = x * self.w{i}"


def write_job(path, blocks):
    body = "\n".join(block.format(i=i) for i, block in enumerate(blocks))
    names = [f"{kind}{i}" for i, block in enumerate(blocks) for kind in "wv" if f"self.{kind}" in block]
    path.write_text(TEMPLATE.format(names=names, body="\n".join(" " * 8 + each for each in body.split("\n"))))
    return path


def write_archive(path, blocks):
    model = runpy.run_path(str(write_job(path, blocks)), run_name=path.stem)["Model"]()
    torch.jit.script(model).save(path.with_suffix(".pt"))
    return path.with_suffix(".pt")


def judge(folder, write, blocks):
    return check([write(folder / "job.py", blocks)])["job"]


def assert_each_is_blamed_on_its_own_test(report, folder):
    lines = (folder / "job.py").read_text().splitlines()
    blamed = set()
    for finding in report["findings"]:
        assert set(finding["parameters"]) <= set(
            lines[finding["location"]["line"] - 1].split("#")[-1].split()
        )
        blamed.update(finding["parameters"])
    assert blamed == {name for line in lines for name in line.partition("#")[2].split()}


pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
both_front_ends = pytest.mark.parametrize("write", [write_job, write_archive])


@both_front_ends
def test_each_finding_has_its_own_draw_and_odds(write, tmp_path):
    report = judge(tmp_path, write, [SKIP] * COUNT)
    assert_each_is_blamed_on_its_own_test(report, tmp_path)
    for finding in report["findings"]:
        assert finding["location"]["message"].endswith("a random draw: about 1 step in 10")
        assert [note["message"] for note in finding["notes"]] == ["used here"]


@both_front_ends
@pytest.mark.slow
def test_mixed_branches_agree_with_real_ddp(write, tmp_path):
    report = judge(tmp_path, write, [SKIP, EITHER, NESTED, ALWAYS] * (COUNT // 4))
    assert_each_is_blamed_on_its_own_test(report, tmp_path)
    with RealDdp() as ddp:
        assert disagreements(ddp.observe(tmp_path / "job.py", seeds=1), report) == []


@both_front_ends
@pytest.mark.slow
def test_more_branches_than_could_each_get_their_own_trials(write, tmp_path):
    report = judge(tmp_path, write, ["if torch.rand(1).item() < 0.5:\n    x = x * 2"] * 110 + [RARELY_SKIP])
    assert results(report) == ["may_fail", "ok", "may_fail"]
    assert_each_is_blamed_on_its_own_test(report, tmp_path)


def test_a_branch_whose_company_hides_its_effect_is_tried_alone(tmp_path):
    augment = "if torch.rand(1).item() < 0.001:\n    augmented = True"
    skip = "if torch.rand(1).item() > 0.001 or augmented:  # w{i}\n    x = x + self.w{i}"
    report = judge(tmp_path, write_job, ["augmented = False", *[augment] * COUNT, skip])
    assert results(report) == ["may_fail", "ok", "may_fail"]
    assert_each_is_blamed_on_its_own_test(report, tmp_path)


def test_more_sites_than_can_be_tried_alone_are_not_clean(tmp_path):
    draws = ["flag = random.random() < 0.001"] * 400
    report = judge(tmp_path, write_job, ["import random", *draws])
    assert results(report) == ["unknown"] * 3


@pytest.mark.parametrize("draw", ["torch.rand(1).item()", "torch.rand(())"])
def test_a_test_is_traced_to_the_draw_that_it_reads(draw, tmp_path):
    draws = [f"r{number} = {draw}" for number in range(8)]
    tests = [f"if r{number} < 0.75:\n    x = x + self.w{{i}}" for number in range(8)]
    report = judge(tmp_path, write_job, [*draws, *tests])
    assert len(report["findings"]) == len(tests)
    for finding in report["findings"]:
        assert finding["location"]["message"].endswith("about 1 step in 4")
        assert source_line(finding["notes"][0]).split()[0] == source_line(finding["location"]).split()[1]


def test_the_runs_of_an_archive_do_not_grow_with_its_branches(tmp_path):
    archives = [write_archive(tmp_path / f"of{count}.py", [SKIP] * count) for count in (30, 200)]
    few, many = check(archives).values()
    assert few["coverage"]["executions"] == many["coverage"]["executions"] < 30
    assert len(many["findings"]) == 200


@pytest.mark.slow
@both_front_ends
def test_a_branch_whose_company_raises_is_tried_alone(write, tmp_path):
    refusal = "if torch.rand(1).item() > 0.9999:\n    raise ValueError('bad luck')"
    report = judge(tmp_path, write, [refusal] * COUNT + [RARELY_SKIP])
    assert results(report) == ["may_fail", "ok", "may_fail"]
    assert_each_is_blamed_on_its_own_test(report, tmp_path)


def test_changes_that_cannot_be_made_together_do_not_share_a_run(tmp_path):
    counted = SKIP.replace("0.9", "0.99") + "\nelse:\n    assert not skipped\n    skipped = True"
    report = judge(tmp_path, write_archive, ["skipped = False", *[counted] * COUNT])
    assert_each_is_blamed_on_its_own_test(report, tmp_path)
    assert report["coverage"]["executions"] == 1 + COUNT
