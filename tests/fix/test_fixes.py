"""Fixes from the command line, on copies of the fixtures, with real DDP as the judge."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from differential.real_ddp import RealDdp, Run, outcome_of

FIXTURES = Path(__file__).parents[2] / "fixtures"
DDPLINT = os.environ.get("DDPLINT") or Path(sys.executable).with_name("ddplint")
JOBS = re.findall(r"^def (job_\w+)", (FIXTURES / "fix" / "jobs.py").read_text(), re.MULTILINE)
SMALL_JOB = """import torch
def job():
    net = torch.nn.Linear(2, 2)
    net.spare = torch.nn.Parameter(torch.zeros(2))
    return net, torch.ones(2)
"""
VARYING_COUNT = """import torch
from torch.utils.checkpoint import checkpoint
class Net(torch.nn.Module):
    def __init__(self, checkpoints):
        super().__init__()
        self.trunk, self.left, self.right = (torch.nn.Linear(2, 2) for _ in range(3))
        self.checkpoints, self.steps = checkpoints, 0
    def forward(self, x):
        self.steps += 1
        left = right = self.trunk(x)
        for _ in range(self.checkpoints(self.steps)):
            left = checkpoint(self.left, left, use_reentrant=True)
        return (left if left is not right else self.left(left)).sum(), self.right(right).sum()
def two_backwards_later(ddp):
    left, right = ddp(torch.ones(2))
    if ddp.module.steps > 3:
        left.backward(retain_graph=True)
        right.backward()
    else:
        (left + right).backward()
def no_checkpoint():
    return Net(lambda step: 0), two_backwards_later
def checkpoint_elsewhere():
    return Net(lambda step: 1), two_backwards_later
def checkpoint_twice():
    return Net(lambda step: 2 if step > 3 else 1), lambda ddp: sum(ddp(torch.ones(2)))
"""


def check(folder, *arguments):
    return subprocess.run([DDPLINT, "check", *arguments], cwd=folder, capture_output=True)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.py")}


def git_apply(folder, patch):
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=folder, check=True)


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    """The jobs with the expected patch applied."""
    folder = shutil.copytree(FIXTURES / "fix", tmp_path_factory.mktemp("patched"), dirs_exist_ok=True)
    git_apply(folder, (folder / "expected.patch").read_bytes())
    return folder


def test_diff_prints_the_patch_and_edits_nothing(tmp_path):
    shutil.copytree(FIXTURES / "fix", tmp_path, dirs_exist_ok=True)
    done = check(tmp_path, "--diff", "--unsafe-fixes", *(f"jobs.py:{name}" for name in JOBS))
    assert done.stdout.decode() == (tmp_path / "expected.patch").read_text(), done.stderr.decode()
    assert done.returncode == 1
    assert b"does not fix" not in done.stderr
    assert contents(tmp_path) == contents(FIXTURES / "fix")


def test_patched_jobs_pass_on_real_ddp(patched):
    # A wrapper that the job builds itself would need a second process group in the reference run.
    names = [name for name in JOBS if name not in ("job_with_example_inputs", "job_wraps_critic")]
    outcomes = {}
    with RealDdp() as ddp:
        for name in names:
            entry = patched / f"{name}.py"
            entry.write_text(f"import sys; sys.path[0] = {str(patched)!r}\nfrom jobs import {name} as job\n")
            reference, real = (ddp.ask(Run(str(entry), options, 0, 6)) for options in (None, {}))
            outcomes[name] = outcome_of(real, reference)
    assert outcomes == dict.fromkeys(names, "ok")


def test_founding_failures_get_the_right_fix_first(tmp_path):
    shutil.copytree(FIXTURES / "founding", tmp_path, dirs_exist_ok=True)
    done = check(tmp_path, "--show-fixes", "--output-format", "json", *contents(tmp_path))
    fixes = {Path(t["target"]).stem: t["findings"][0]["fixes"] for t in json.loads(done.stdout)["targets"]}
    assert {name: [fix["name"] for fix in offered] for name, offered in fixes.items()} == {
        "frozen_after_wrap": ["freeze", "find-unused-parameters", "static-graph"],
        "hydra_reference_head": ["freeze", "restore-path", "touch", "find-unused-parameters", "static-graph"],
        "layerdrop": ["find-unused-parameters", "touch"],
        "locked_tower_reentrant_checkpoint": ["non-reentrant-checkpoint", "freeze", "static-graph"],
        "mask_token": ["freeze", "restore-path", "touch", "find-unused-parameters", "static-graph"],
    }
    assert all(offered[0]["checked"] for offered in fixes.values())
    safe = {name for name, offered in fixes.items() for fix in offered if fix["applicability"] == "safe"}
    assert safe == {"frozen_after_wrap", "hydra_reference_head"}  # Given masks, the mask token trains.
    tower = fixes["locked_tower_reentrant_checkpoint"]
    assert [fix["leaves_untrained"] for fix in tower] == [False, True, True]
    assert [edit["replacement"] for edit in tower[0]["edits"]] == ["False"]
    assert contents(tmp_path) == contents(FIXTURES / "founding")


def test_fix_keeps_the_form_of_files_and_takes_only_safe_fixes(tmp_path):
    def odd(text):
        text = text.replace("    return net,", "    if 'é': return net,").replace("    ", "\t")
        return f"# coding: latin-1\n{text.rstrip()}  # café".replace("\n", "\r\n").encode("latin-1")

    real = tmp_path / "odd name.py"
    real.write_bytes(odd(SMALL_JOB))
    real.chmod(0o750)
    (tmp_path / "link.py").symlink_to(real)
    (tmp_path / "marked.py").write_text(SMALL_JOB, encoding="utf-8-sig")
    unsafe = shutil.copy(FIXTURES / "founding" / "locked_tower_reentrant_checkpoint.py", tmp_path)
    targets = ["link.py", "marked.py", Path(unsafe).name]
    expected = contents(tmp_path)
    freeze = "net.spare.requires_grad_(False)"
    expected["link.py"] = expected[real.name] = odd(SMALL_JOB).replace(
        b"\tif ", f"\t{freeze}\r\n\tif ".encode()
    )
    expected["marked.py"] = SMALL_JOB.replace("return", f"{freeze}\n    return").encode("utf-8-sig")

    done = check(tmp_path, "--fix", *targets)
    assert contents(tmp_path) == expected, done.stderr
    assert (tmp_path / "link.py").is_symlink()
    assert real.stat().st_mode & 0o777 == 0o750
    assert done.returncode == 1
    assert b"--unsafe-fixes would fix 1 more finding" in done.stderr

    assert check(tmp_path, "--fix", *targets[:2]).returncode == 0
    assert contents(tmp_path) == expected


def test_fix_refuses_a_file_that_changed_meanwhile(tmp_path):
    # Only the trial of the fix finds the parameter frozen, and it waits there for the change.
    source = SMALL_JOB.replace("torch.ones(2)", "lambda ddp: step(ddp, net)") + (
        "def step(ddp, net):\n"
        "    if not net.spare.requires_grad:\n"
        "        __import__('ctypes').CDLL(None).prctl(15, b'ddplint-trial')  # Names the process.\n"
        "        while 'saved' not in open('saved').read():\n"
        "            pass\n"
        "    return ddp(torch.ones(2)).sum()\n"
    )
    (tmp_path / "job.py").write_text(source)
    (tmp_path / "saved").write_text("")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(check, tmp_path, "--fix", "--unsafe-fixes", "job.py")
        while not running.done() and not is_running("ddplint-trial"):
            time.sleep(0.05)
        (tmp_path / "job.py").write_text(source + "# saved meanwhile\n")
        (tmp_path / "saved").write_text("saved")
    assert running.result().returncode == 2
    assert b"job.py has changed since it was read" in running.result().stderr
    assert (tmp_path / "job.py").read_text() == source + "# saved meanwhile\n"


def is_running(name):
    return any(each.info["name"] == name for each in psutil.process_iter(["name"]))


def test_installed_code_is_not_edited_and_a_hook_stands_in(tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    shutil.copy(FIXTURES / "founding" / "layerdrop.py", library)
    (tmp_path / "job.py").write_text(
        f"import sys, torch; sys.path.append({str(library)!r})\nfrom layerdrop import job as build\n"
        "def job():\n    return build()[0], lambda ddp: ddp(torch.ones(4, 6).long()).sum()\n"
    )
    installed = contents(library)
    done = check(tmp_path, "--fix", "--unsafe-fixes", "job.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "model.register_forward_hook(add_touch)" in (tmp_path / "job.py").read_text()
    assert contents(library) == installed
    assert "fail" not in done.stdout.decode()  # Under no setting, as a touch in the loss would.


def test_needless_flag_is_dropped_only_on_request(tmp_path):
    source = (
        "import torch\nfrom torch.nn.parallel import DistributedDataParallel as DDP\n"
        "def job():\n    return DDP(torch.nn.Linear(2, 2), find_unused_parameters=True), torch.ones(2)\n"
    )
    (tmp_path / "job.py").write_text(source)
    command = ("--fix", "--find-unused-parameters", "job.py")
    assert b"--unsafe-fixes would fix 1 more finding" in check(tmp_path, *command).stderr
    assert (tmp_path / "job.py").read_text() == source
    assert check(tmp_path, "--unsafe-fixes", *command).returncode == 0
    assert (tmp_path / "job.py").read_text() == source.replace(", find_unused_parameters=True", "")


def test_checkpoints_are_blamed_for_a_varying_count_only_if_they_hold_the_parameter(tmp_path):
    (tmp_path / "job.py").write_text(VARYING_COUNT)
    jobs = [f"job.py:{name}" for name in ("no_checkpoint", "checkpoint_elsewhere", "checkpoint_twice")]
    done = check(tmp_path, "--static-graph", "--show-fixes", "--output-format", "json", *jobs)
    findings = [target["findings"][0] for target in json.loads(done.stdout)["targets"]]
    assert [finding["rule"] for finding in findings] == ["static-graph-hazard"] * 3
    said = [json.dumps([finding["help"], finding["fixes"]]) for finding in findings]
    assert ["reentrant" in text for text in said] == [False, False, True]
    assert findings[2]["fixes"][0]["name"] == "non-reentrant-checkpoint"


def test_diff_does_not_pass_a_target_that_cannot_be_checked(tmp_path):
    done = check(tmp_path, "--diff", "missing.py")
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"no such file" in done.stderr
