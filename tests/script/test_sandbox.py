"""A program sees the same files in the sandbox as without it, and changes none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from check.running import DDPLINT
from ddplint.host.isolation import isolated_environment

LIBRARY = Path(DDPLINT).parents[1] / "lib/ddplint/libddplint_sandbox.so"
PROGRAM = """
import os, pathlib, random, shutil, sys

root, rng = sys.argv[1], random.Random(int(sys.argv[2]))
files = ["a/x", "a/b/y", "a/b/new", "c/z", "to_a/x", "to_a/b/y", "to_z", "c/../a/x", "a//b/./y"]
changes = [
    lambda path: pathlib.Path(path).write_text(str(rng.random())),
    lambda path: pathlib.Path(path).write_text(str(rng.random())),
    os.remove,
    lambda path: os.rename(path, f"{root}/c/z"),
    lambda path: (shutil.rmtree(f"{root}/a/b"), os.symlink("../c", f"{root}/a/b")),
]

def attempt(action, path):
    try:
        return action(f"{root}/{path}")
    except OSError:
        return "failed"

for _ in range(8):
    print(attempt(rng.choice(changes), rng.choice(files)) == "failed")
    print([attempt(lambda path: open(path).read(), name) for name in files])
    print([attempt(os.path.islink, name) for name in ("to_a", "to_z", "a/b")])
"""


def contents(folder):
    return {path: path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_read_back_as_real_ones_do(seed, tmp_path):
    kept, changed = tmp_path / "kept", tmp_path / "changed"
    for name in ("a/x", "a/b/y", "c/z"):
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        (kept / name).write_text(name)
    (kept / "to_a").symlink_to("a")
    (kept / "to_z").symlink_to("c/z")
    shutil.copytree(kept, changed, symlinks=True)
    before = contents(kept)

    def seen(folder, environment):
        command = [sys.executable, "-I", "-S", "-c", PROGRAM, folder, str(seed)]
        return subprocess.check_output(command, env=environment, text=True)

    assert seen(kept, isolated_environment(tmp_path / "sandbox", LIBRARY)) == seen(changed, os.environ)
    assert contents(kept) == before
