"""Each scripted model in fixtures/torchscript gets the answer that real DDP gives.

Where a model fails, a finding must show one of the lines marked `# cause`.
"""

from pathlib import Path

import pytest

from differential.compare import disagreements
from differential.real_ddp import RealDdp

JOBS = sorted((Path(__file__).parents[2] / "fixtures" / "torchscript").glob("*.py"))


@pytest.fixture(scope="module")
def ddp():
    with RealDdp() as oracle:
        yield oracle


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_agrees_with_real_ddp(job, ddp, check, tmp_path):
    ddp.save_archive(job, tmp_path / "model.pt")
    (report,), _ = check(tmp_path / "model.pt")
    assert disagreements(ddp.observe(job, seeds=1), report) == []

    lines = job.read_text().splitlines()
    causes = {number for number, line in enumerate(lines, 1) if line.endswith("# cause")}
    shown = {
        place["line"]
        for finding in report["findings"]
        for place in [finding.get("location"), *finding["notes"][:3]]
        if place and Path(place.get("file") or "").name == job.name
    }
    assert not causes or causes & shown


def test_static_graph_is_unknown_where_the_optimiser_may_break_it(ddp, check, tmp_path):
    ddp.save_archive(JOBS[0].parent / "limits" / "cut_inside_optimised_graph.py", tmp_path / "model.pt")
    (report,), _ = check(tmp_path / "model.pt", "--show-fixes")
    assert report["verdicts"]["default"]["result"] == "fails"
    assert report["verdicts"]["static_graph"]["result"] == "unknown"
    assert "optimiser" in report["verdicts"]["static_graph"]["limits"][0]["message"]
    offered = [fix["name"] for fix in report["findings"][0]["fixes"]]
    assert offered == ["freeze", "restore-path", "touch", "find-unused-parameters"]


def test_the_optimiser_is_named_where_static_graph_fails_anyway(ddp, check, tmp_path):
    ddp.save_archive(JOBS[0].parent / "limits" / "cut_inside_dropped_block.py", tmp_path / "model.pt")
    (report,), _ = check(tmp_path / "model.pt")
    assert report["verdicts"]["static_graph"]["result"] == "may_fail"
    assert "optimiser" in report["verdicts"]["static_graph"]["limits"][0]["message"]
    assert {each["rule"] for each in report["findings"] if "gate.bias" in each["parameters"]} == {
        "detached-parameter",
        "untrained-parameter",
    }
