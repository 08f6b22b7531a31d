"""Ctrl-C and a closed pipe."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from check.running import DDPLINT, FIXTURES

STARTS_A_CHILD = """
import os, subprocess, time
child = subprocess.Popen(["sleep", "1000"])
with open(os.path.join(os.environ.get("DDPLINT_SANDBOX") or os.environ["TMPDIR"], "pids"), "w") as file:
    print(os.getpid(), child.pid, file=file)
time.sleep(1000)
"""


def wait_for(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("it never happened")


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize("command", ["check", "run"])
def test_ctrl_c_leaves_no_process_and_no_folder(command, tmp_path):
    (tmp_path / "job.py").write_text(STARTS_A_CHILD)
    process = subprocess.Popen(
        [DDPLINT, command, "--no-cache", tmp_path / "job.py"],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    pids = wait_for(lambda: [pid for file in tmp_path.rglob("pids") for pid in file.read_text().split()])
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("error: interrupted\n", 2)
    wait_for(lambda: all(map(has_ended, pids)))
    assert not list(tmp_path.glob("ddplint-*"))


def test_a_closed_pipe_is_an_error():
    reader, writer = os.pipe()
    os.close(reader)
    graph = FIXTURES / "graphs/unused-parameter.json"
    done = subprocess.run([DDPLINT, "check", graph], stdout=writer, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: cannot write to standard output\n")
