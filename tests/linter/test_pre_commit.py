import os
import shutil
import sys
from pathlib import Path

from linter.project import COMMAND, MODEL, ROOT, job


def git(project, *arguments, **options):
    return project.start(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, **options
    )


def commit(project, **options):
    git(project, "add", "--all", **options)
    return git(project, "commit", "--message", "change", **options)


def test_the_hook_stops_an_edit_to_an_imported_module(project, tmp_path):
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    project.variables |= {"PATH": path, "PRE_COMMIT_HOME": str(tmp_path / "pre-commit")}
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", hooks)
    git(project, "init", inside=hooks)
    commit(project, inside=hooks)
    revision = git(project, "rev-parse", "HEAD", inside=hooks).stdout.strip()

    project.write(
        ".pre-commit-config.yaml", f"repos:\n- repo: {hooks}\n  rev: {revision}\n  hooks:\n  - id: ddplint\n"
    )
    project.write("net.py", MODEL)
    project.write("job.py", job())
    project.run("init")
    git(project, "init")
    project.start(sys.executable, "-m", "pre_commit", "install", "-t", "pre-commit", "-t", "commit-msg")
    good = commit(project)
    assert good.returncode == 0, good.stderr
    assert good.stderr.count("Passed") == 1

    # Git sets variables that differ in each commit, and the cache must see past them.
    (entry,) = project.cache.glob("*entry")
    written = entry.stat().st_ino
    project.write("notes.md", "")
    assert commit(project, GIT_AUTHOR_DATE="2001-01-01T00:00:00").returncode == 0
    assert [each.stat().st_ino for each in project.cache.glob("*entry")] == [written]

    project.replace("net.py", "if spare:", "if not spare:")
    bad = commit(project)
    assert bad.returncode == 1
    assert "error[unused-parameter]" in bad.stderr
    assert git(project, "rev-list", "--count", "HEAD").stdout == "2\n"
