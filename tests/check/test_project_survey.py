"""The survey of real projects, on a repository that the test makes."""

import subprocess
import sys

import pytest
from survey.projects import checkouts, results

from check.running import DDPLINT, ROOT

pytest.importorskip("tomllib")

SCRIPT = """
import sys, torch
assert open(sys.argv[1]).read()
torch.distributed.init_process_group("gloo")
net = torch.nn.Linear(4, 2)
{}
model = torch.nn.parallel.DistributedDataParallel(net)
for _ in range(2):
    model(torch.ones(2, 4)).sum().backward()
"""
CATALOGUE = """
[small]
repository = "owner/small"
commit = "{}"
arguments = "--nproc-per-node 2 train.py $data/prompts/train.jsonl"
packages = {}
data = ["prompts"]
floor = "build(torch.nn.Linear, 4, 2)"
"""


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit(repository, script):
    (repository / "train.py").write_text(script)
    git(repository, "add", ".")
    git(repository, "commit", "-m", "change")
    return git(repository, "rev-parse", "HEAD")


def survey(folder, pinned, *options, packages=()):
    (folder / "catalogue.toml").write_text(CATALOGUE.format(pinned, list(packages)))
    command = [sys.executable, "-m", "survey.projects", f"--ddplint={DDPLINT}", f"--from={folder}/", *options]
    command += [f"--work={folder}/work", f"--catalogue={folder}/catalogue.toml", f"--last={folder}/last.json"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init", "owner/small")
    return tmp_path / "owner/small"


def test_the_pinned_commit_is_run_and_compared_with_the_last_result(tmp_path, repository):
    pinned = commit(repository, SCRIPT.format("net.spare = torch.nn.Linear(4, 2)"))
    commit(repository, SCRIPT.format(""))
    last = results.Result("ok", 0, ["lost-samples"], 2.0, 1.0, 2.0, "")
    results.save(tmp_path / "last.json", "small", last)
    done = survey(tmp_path, pinned)
    assert done.returncode == 1, done.stdout + done.stderr
    assert done.stdout.splitlines()[-3:] == [
        "small: the verdict was ok and is fails",
        "small: new finding unused-parameter",
        "small: lost finding lost-samples",
    ]
    now = results.load(tmp_path / "work/results.json")["small"]
    assert (now.exit_code, now.checkout) == (1, "") and now.ratio > 0
    assert results.load(tmp_path / "last.json") == {"small": last}


def test_a_checkout_that_is_not_the_pinned_commit_is_told(tmp_path, repository):
    first, second = commit(repository, "first"), commit(repository, "second")
    assert checkouts.difference(repository, second) == ""
    assert f"not {first[:10]}" in checkouts.difference(repository, first)
    (repository / "train.py").write_text("edited")
    assert "local edits" in checkouts.difference(repository, second)
    assert "no .git" in checkouts.difference(tmp_path, second)


def test_a_missing_package_is_no_result(tmp_path):
    done = survey(tmp_path, "0" * 40, "--accept", packages=["json", "not_installed"])
    assert done.returncode == 0 and "small: skipped: needs not_installed\n" in done.stdout
    assert not (tmp_path / "last.json").exists() and not (tmp_path / "work").exists()


def test_a_failed_fetch_leaves_no_checkout(tmp_path, repository):
    done = survey(tmp_path, "1" * 40)
    assert done.returncode == 2 and "small: could not be set up" in done.stdout
    assert not (tmp_path / "work/checkouts/owner/small").exists()
