"""Fetches a pinned commit, and tells whether a checkout still is that commit."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path


def fetch(url: str, commit: str, checkout: Path) -> None:
    checkout.parent.mkdir(parents=True, exist_ok=True)
    # Made aside, since the next survey would take half a checkout as it is.
    with tempfile.TemporaryDirectory(dir=checkout.parent) as aside:
        draft = Path(aside, "draft")
        _git(Path(aside), "init", "draft")
        _git(Path.cwd(), f"--git-dir={draft}/.git", "fetch", "--depth=1", "--", url, commit)
        _git(draft, "checkout", "--detach", commit)
        draft.rename(checkout)


def difference(checkout: Path, commit: str) -> str:
    """Empty if the checkout is the commit and nothing else."""
    if not (checkout / ".git").exists():
        return "the checkout has no .git"
    if (head := _git(checkout, "rev-parse", "HEAD")) != commit:
        return f"the checkout is at {head[:10]}, not {commit[:10]}"
    return "the checkout has local edits" if _git(checkout, "status", "--porcelain") else ""


def _git(folder: Path, *arguments: str) -> str:
    variables = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    command = ["git", *arguments]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=True)
    return done.stdout.strip()
