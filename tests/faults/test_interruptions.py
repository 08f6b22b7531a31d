"""Ctrl-C, a kill and a closed pipe."""

import json
import os
import signal
import subprocess
import time

import pytest

from faults.scene import SPARE, contents, wait_for
from linter.project import COMMAND

WAITS = """
def wait():
    import os, subprocess, time
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    open(os.path.join(os.environ["TMPDIR"], "waiting"), "w").close()
    time.sleep(1000)
"""


def start(scene, *arguments):
    """As a shell does, in a group of its own."""
    return subprocess.Popen(
        [COMMAND, *arguments],
        cwd=scene.folder,
        env=scene.variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def interrupt_when_waiting(scene, *arguments, number=signal.SIGINT):
    before, process = contents(scene.folder), start(scene, *arguments)
    wait_for(lambda: any("waiting" in files for _, _, files in os.walk(scene.temporary)))
    assert len(scene.processes()) > 2
    os.killpg(process.pid, number)
    output = process.communicate()
    assert contents(scene.folder) == before
    return process.returncode, *output


def test_ctrl_c_in_a_script(scene):
    scene.write("train.py", WAITS + "wait()")
    assert interrupt_when_waiting(scene, "run", "train.py") == (2, "", "error: interrupted\n")
    assert not scene.leftovers()


def test_ctrl_c_while_a_fix_is_tried(scene):
    step = "lambda ddp: ddp(torch.ones(2)).sum() if net.spare.requires_grad else wait()"
    scene.write("job.py", SPARE.replace("torch.ones(2)", step) + WAITS)
    assert interrupt_when_waiting(scene, "check", "--fix", "job.py") == (2, "", "error: interrupted\n")
    assert not scene.leftovers()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_other_signals_end_even_a_program_that_ignores_them(scene, number):
    python = scene.program("python", "trap '' TERM; setsid sleep 1000 & touch $TMPDIR/waiting; wait")
    scene.write("job.py", "")
    code, _, _ = interrupt_when_waiting(scene, "check", "job.py", "--python", python, number=number)
    assert code == (-number if number == signal.SIGKILL else 2)
    wait_for(lambda: not scene.leftovers())


def test_ctrl_c_at_any_moment_leaves_the_old_file_or_the_new(scene):
    scene.write("job.py", "")
    # It answers as a capture would, in the folder that comes before the last argument.
    python = scene.program("python", 'while [ $# -gt 2 ]; do shift; done; cp graph.json "$1/0.json"')
    others = [{"target": f"{index}.py", "rule": "unused-output", "code": ""} for index in range(2000)]
    old = json.dumps({"version": 1, "findings": others})
    command = ("check", "job.py", "--no-cache", "--python", python, "--write-baseline")
    baseline = scene.write("ddplint-baseline.json", old)
    began = time.monotonic()
    assert scene.run(*command).returncode == 0
    duration, new, codes = time.monotonic() - began, baseline.read_text(), set()
    for moment in range(40):
        baseline.write_text(old)
        process = start(scene, *command)
        time.sleep(duration * moment / 40)
        os.killpg(process.pid, signal.SIGINT)
        outcome = process.communicate()[1], process.returncode
        # The last is for a signal that comes before the program has begun.
        assert outcome in [("error: interrupted\n", 2), ("", 0), ("", -signal.SIGINT)]
        assert baseline.read_text() in ((new,) if process.returncode == 0 else (old, new))
        assert sorted(contents(scene.folder)) == ["ddplint-baseline.json", "graph.json", "job.py", "python"]
        assert not scene.leftovers()
        codes.add(process.returncode)
    assert 2 in codes


def test_a_closed_pipe(scene):
    reader, writer = os.pipe()
    os.close(reader)
    command = [COMMAND, "check", "graph.json"]
    done = subprocess.run(command, cwd=scene.folder, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (2, "error: cannot write to standard output: Broken pipe\n")
