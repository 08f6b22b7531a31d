"""A module's call is answered from an earlier one only while it could not go another way."""

import pytest

from check.running import FIXTURES, results
from script.running import run

SCRIPT = FIXTURES / "launches" / "replayed.py"


def test_whatever_turns_a_block_aside_ends_its_replay(tmp_path):
    _, report = run("--script-log", tmp_path / "log", SCRIPT, "switches", cwd=tmp_path)
    assert results(report)[:2] == ["fails", "ok"]
    spare = {
        each["name"]: each["gradient"] for each in report["parameters"] if "spare.0.bias" in each["name"]
    }
    assert spare.pop("steady.spare.0.bias") == "always"
    assert list(spare.values()) == ["sometimes"] * 10
    # Without replay it runs in each of the eight or more steps, on both ranks.
    assert 0 < (tmp_path / "log").read_text().count("the steady block ran") <= 8


def test_a_late_gradient_of_a_gradient_is_really_computed(tmp_path):
    _, report = run(SCRIPT, "penalty", cwd=tmp_path)
    assert results(report)[0] == "fails"
    left_out = [each["name"] for each in report["parameters"] if each["gradient"] != "always"]
    assert left_out == ["late.8.spare.2.bias"]


def test_a_weight_that_changes_before_the_backward_raises_in_a_replayed_call_too(tmp_path):
    code, report = run(SCRIPT, "in_place", cwd=tmp_path)
    assert code != 0
    assert "modified by an inplace operation" in str(report)


@pytest.mark.parametrize(
    ("kind", "step"), [("plain", 12), pytest.param("reentrant", 12, marks=pytest.mark.slow), ("sharded", 11)]
)
def test_calls_in_a_checkpoint_are_replayed_up_to_a_late_fault(kind, step, tmp_path):
    log = tmp_path / "log"
    _, report = run("--script-log", log, SCRIPT.with_name("checkpointed.py"), kind, "late", cwd=tmp_path)
    assert (results(report)[0], report["verdicts"]["default"]["step"]) == ("fails", step)
    _, _, late = log.read_text().rpartition("step 7")
    assert "step 9" in late
    assert "the mixer ran" not in late


WHOLE_BLOCKS = """
import torch, torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

class Net(nn.Sequential):
    def forward(self, x):
        for block in self:
            x = checkpoint(block, x, use_reentrant=True)
        return x

dist.init_process_group("gloo")
layers = lambda: (each for _ in range(4) for each in (nn.Linear(300, 300), nn.GELU()))
model = nn.parallel.DistributedDataParallel(Net(*(nn.Sequential(*layers()) for _ in range(12))))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(8):
    model(torch.randn(256, 300, requires_grad=True)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_a_reentrant_checkpoint_gives_its_gradients_when_all_of_it_is_replayed(tmp_path):
    (tmp_path / "train.py").write_text(WHOLE_BLOCKS)
    _, report = run("train.py", cwd=tmp_path)
    assert results(report)[0] == "ok"
    assert {each["gradient"] for each in report["parameters"]} == {"always"}
