"""Launching, the schedule and the sandbox, on a plain torch script."""

import sys

import pytest

from check.running import results, shown_lines
from script.running import SCRIPTS, contents, run

PLAIN = SCRIPTS / "plain.py"


def test_a_sound_script_is_clean_and_leaves_the_project_as_it_was(tmp_path):
    project = tmp_path / "project"
    (project / "results").mkdir(parents=True)
    for name in ("results/last.pt", "results/best.pt", "old.txt", "train.log"):
        (project / name).write_text("from the real experiment")
    before = contents(project)
    options = ["--nproc_per_node=2", "--standalone", "--script-log", tmp_path / "log"]
    code, report = run(*options, PLAIN, "--note", "it's -- this", cwd=project, SLURM_PROCID="5")
    assert (code, results(report)) == (0, ["ok", "ok", "ok"])
    assert "saved with it's -- this" in (tmp_path / "log").read_text()
    assert contents(project) == before


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        pytest.param("rare_draw", "conditional-parameter", marks=pytest.mark.slow),
        pytest.param("late_freeze", "frozen-after-wrap", marks=pytest.mark.slow),
        pytest.param("empty_target", "conditional-parameter", marks=pytest.mark.slow),
        pytest.param("lone_metric", "divergent-collective", marks=pytest.mark.slow),
        ("lone_validation", "divergent-collective"),
    ],
)
def test_a_fault_far_into_the_schedule_is_found(fault, rule, tmp_path):
    code, report = run(PLAIN, f"--fault={fault}", "--accumulate", "4", cwd=tmp_path)
    finding = report["findings"][0]
    assert (code, finding["rule"]) == (1, rule)
    assert any(line.endswith(f"# {fault}") for line in shown_lines(finding))


def test_a_shell_script_is_followed_into_spawned_ranks_of_uneven_length(tmp_path):
    wrapper = tmp_path / "launch.sh"
    wrapper.write_text(
        f"mkdir logs && {sys.executable} {PLAIN} --spawn --find-unused --fault uneven | tee logs/out"
    )
    code, report = run("--", "bash", wrapper, cwd=tmp_path)
    assert (code, report["setting"]) == (1, "find_unused_parameters")
    assert report["findings"][0]["rule"] == "divergent-collective"
    assert not (tmp_path / "logs").exists()


def test_only_a_parameter_that_no_rank_uses_keeps_no_gradient(tmp_path):
    _, report = run(SCRIPTS / "unused_gradients.py", cwd=tmp_path)
    assert results(report)[1] == "ok"


SEEDED_BEFORE_THE_RANKS_PART = """
import random
import torch
import torch.distributed as dist

random.seed(7)
dist.init_process_group("gloo")
draws = [None, None]
dist.all_gather_object(draws, random.random())
assert draws == [random.Random(7).random()] * 2, draws
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
for _ in range(3):
    model(torch.ones(2)).sum().backward()
"""


def test_a_seed_of_random_lasts_into_the_ranks(tmp_path):
    (tmp_path / "train.py").write_text(SEEDED_BEFORE_THE_RANKS_PART)
    code, report = run("--nproc-per-node=2", "train.py", cwd=tmp_path)
    assert code == 0, report
