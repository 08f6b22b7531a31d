"""What is easy to get wrong about CUDA, NCCL, groups, DDP's buckets and `torch.compile`.

Each script's header says what it really does. For CUDA and NCCL that rests on their source.
"""

import json
import re

import pytest

from check.running import FIXTURES, ddplint, results, shown_lines
from script.running import SCRIPTS, run


def header_of(script):
    return {"launch": ""} | dict(re.findall(r"^# (expect|launch): (.*)", script.read_text(), re.MULTILINE))


@pytest.mark.parametrize("script", sorted(FIXTURES.glob("assumptions/*.py")), ids=lambda path: path.stem)
def test_the_verdict_is_that_of_the_header(script, tmp_path):
    header = header_of(script)
    code, report = run(*header["launch"].split(), script, cwd=tmp_path)
    if header["expect"] == "ok":
        assert code == 0, report
    else:
        assert report["verdicts"][report["setting"]]["result"] in ("fails", "may_fail")
        assert any(line.endswith("# cause") for line in shown_lines(report["findings"][0]))


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ("host_tensor", "CPU"),
        ("sparse_gradient", "sparse"),
        ("dtype", "int16"),
        ("reduction", "BOR"),
        ("any_source", "any"),
    ],
)
def test_nccl_refuses_what_gloo_takes(fault, phrase, tmp_path):
    _, report = run(SCRIPTS / "nccl_rules.py", fault, cwd=tmp_path)
    assert (results(report)[0], report["verdicts"]["default"]["failures"]) == ("fails", ["rejected_call"])
    assert phrase in report["findings"][0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "ddp_compiled_two_backwards",
        "ddp_all_to_all_of_unequal_batches",
        "ranks_report_new_group_own_pair_only",
        "loop_report_resume_only_where_log_dir_is_set",
    ],
)
def test_real_ranks_confirm_it(name):
    script = FIXTURES / f"assumptions/{name}.py"
    done = ddplint("verify", "--output-format=json", "run", *header_of(script)["launch"].split(), script)
    assert (done.returncode, json.loads(done.stdout)["targets"][0]["observed"]["default"]["status"]) == (
        1,
        "confirmed",
    )
