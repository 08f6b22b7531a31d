"""Every job in fixtures/founding and fixtures/jobs, against real DDP."""

import pytest

from check.running import FIXTURES, check, results, shown_lines
from differential.compare import disagreements
from differential.real_ddp import RealDdp

JOBS = sorted([*FIXTURES.glob("founding/*.py"), *FIXTURES.glob("jobs/*.py")])
BEYOND_THE_ORACLE = "differentiable_all_gather"  # Its backward is an all-to-all.
KNOWN_GAPS = {"early_exit_on_confidence": "static_graph's `graph_changed` is not predicted"}


@pytest.fixture(scope="module")
def reports():
    return check(JOBS)


@pytest.fixture(scope="module")
def ddp():
    with RealDdp() as oracle:
        yield oracle


@pytest.mark.parametrize(
    "job", [job for job in JOBS if job.stem != BEYOND_THE_ORACLE], ids=lambda job: job.stem
)
def test_agrees_with_real_ddp(job, reports, ddp, request):
    if job.stem in KNOWN_GAPS:
        request.applymarker(
            pytest.mark.xfail(reason=KNOWN_GAPS[job.stem], raises=AssertionError, strict=True)
        )
    quick, thorough = ({"seeds": seeds, "steps": 12, "until_failure": True} for seeds in (2, 12))
    if disagreements(ddp.observe(job, **quick), reports[job.stem]):  # A failure can need luck.
        assert disagreements(ddp.observe(job, **thorough), reports[job.stem]) == []


def test_a_block_that_runs_in_vain_is_one_finding(reports):
    errors = [each for each in reports["last_block_dropped"]["findings"] if each["severity"] == "error"]
    assert [len(each["parameters"]) for each in errors] == [6]


def test_gather_with_gradient_is_clean(reports):
    assert results(reports[BEYOND_THE_ORACLE]) == ["ok", "ok", "ok"]


@pytest.mark.parametrize(
    "job", [job for job in JOBS if "# cause" in job.read_text()], ids=lambda job: job.stem
)
def test_points_at_a_marked_line(job, reports):
    findings = reports[job.stem]["findings"]
    assert any(line.endswith("# cause") for finding in findings for line in shown_lines(finding))
    assert "unexplained-failure" not in {finding["rule"] for finding in findings}
