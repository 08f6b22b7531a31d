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


@pytest.mark.parametrize(("kind", "step"), [("plain", 12), ("reentrant", 12), ("sharded", 11)])
def test_calls_in_a_checkpoint_are_replayed_up_to_a_late_fault(kind, step, tmp_path):
    log = tmp_path / "log"
    _, report = run("--script-log", log, SCRIPT.with_name("checkpointed.py"), kind, "late", cwd=tmp_path)
    assert (results(report)[0], report["verdicts"]["default"]["step"]) == ("fails", step)
    _, _, late = log.read_text().rpartition("step 7")
    assert "step 9" in late
    assert "the mixer ran" not in late
