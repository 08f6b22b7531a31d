"""A timeout, Ctrl-C, a crash or a late error leaves the findings so far."""

import json
import os
import pty
import signal
import subprocess

import pytest

from check.running import DDPLINT, ddplint, source_line
from ddplint.host.job_output import last_output
from script.running import run

SCRIPT = """\
import os, sys, threading, torch
torch.distributed.init_process_group("gloo")
net = torch.nn.Linear(4, 2)
net.spare = torch.nn.Linear(4, 2) if "spare" in sys.argv else None
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(9):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    if step == 1:
        {}
"""


def write(folder, statement):
    (folder / "train.py").write_text(SCRIPT.format(statement))


def test_ctrl_c_reports_what_was_already_shown_and_where_it_stopped(tmp_path):
    write(tmp_path, "print('asleep'); threading.Event().wait()")
    terminal, its_end = pty.openpty()
    variables = {name: value for name, value in os.environ.items() if name != "PRE_COMMIT"}
    process = subprocess.Popen(
        [DDPLINT, "run", "train.py", "spare"],
        cwd=tmp_path,
        env=variables | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=its_end,
        text=True,
    )
    os.close(its_end)
    shown = b""
    while b"exploring step 3 | asleep" not in shown:
        shown += os.read(terminal, 4096)
    process.send_signal(signal.SIGINT)
    report = process.communicate()[0]
    os.close(terminal)
    assert shown.count(b"so far: train.py:4") == 1
    assert process.returncode == 2
    assert "error[unused-parameter]" in report
    assert "step 3 and all after it were not explored: interrupted, at train.py:11" in report


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("os.abort()", "killed by SIGABRT"),
        ("import ddplint.observe.sites as own; own.describe(None)", "this is a fault in ddplint"),
    ],
)
def test_a_finding_outlasts_the_end_of_the_run(statement, reason, tmp_path):
    write(tmp_path, statement)
    code, report = run("train.py", "spare", cwd=tmp_path)
    assert code == 1
    assert source_line(report["findings"][0]["location"]).startswith("net.spare =")
    assert reason in report["verdicts"]["default"]["limits"][0]["message"]


def test_a_timeout_keeps_the_steps_before_it(tmp_path):
    (tmp_path / "job.py").write_text(
        "import itertools, threading, torch\n"
        "def job():\n"
        "    net, wait = torch.nn.Linear(2, 2), itertools.chain([0, 0], itertools.repeat(1000))\n"
        "    net.spare = torch.nn.Linear(2, 2)\n"
        "    return net, lambda ddp: ddp(torch.ones(2)).sum() * threading.Event().wait(next(wait))\n"
    )
    done = ddplint("check", "--no-cache", "--timeout", "8", "job.py", cwd=tmp_path)
    assert done.returncode == 1
    assert "error[unused-parameter]" in done.stdout
    assert "did not finish in time; --timeout sets the limit, at job.py:5" in done.stdout


STALLS_LATER = """
import itertools, torch

steps = itertools.count()

def job():
    def step(ddp):
        if next(steps) == 2:
            while True:
                pass
        return ddp(torch.ones(2)).sum()

    return torch.nn.Linear(2, 2), step
"""


def test_a_timeout_without_a_finding_is_not_clean(tmp_path):
    (tmp_path / "job.py").write_text(STALLS_LATER)
    done = ddplint("check", "--timeout=5", "--output-format=json", "job.py", cwd=tmp_path)
    report = json.loads(done.stdout)["targets"][0]
    assert (done.returncode, report["verdicts"]["default"]["result"]) == (2, "unknown")


def test_a_late_error_is_said_once_with_its_line(tmp_path):
    write(tmp_path, "raise OSError('\\x1b[1mdisk' + ' full\\x1b[0m')")
    done = ddplint("run", "train.py", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stdout.count("disk full") == 1
    assert "OSError: disk full, at train.py:11" in done.stdout


def test_an_early_error_comes_first_even_if_the_script_exits_over_it(tmp_path):
    (tmp_path / "train.py").write_text(
        "try:\n    raise OSError('disk' + ' full')\nexcept OSError:\n    exit(1)"
    )
    done = ddplint("run", "train.py", *["--a-long-option"] * 30, cwd=tmp_path)
    first, *_, last = done.stdout.splitlines()
    assert first == f"error: the script raised OSError: disk full, at {tmp_path}/train.py:2"
    assert done.stdout.count("disk full") == 1
    assert "cannot check run train.py --a-long-option" in last
    assert len(last) < 100


def test_output_is_shown_as_a_terminal_would_leave_it(tmp_path):
    (tmp_path / "0.log").write_bytes(b"10%\r50%\r\x1b[32m100%\x1b[0m\r\n\n" + b"x" * 999)
    *_, bar, long = last_output(tmp_path / "0").splitlines()
    assert bar == "  100%"
    assert len(long) < 210
