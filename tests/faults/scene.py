"""A project in which whatever a command leaves behind can be seen."""

import contextlib
import os
import re
import time
from pathlib import Path

from linter.project import COMMAND, Project

SPARE = """import torch
def job():
    net = torch.nn.Linear(2, 2)
    net.spare = torch.nn.Parameter(torch.zeros(2))
    return net, torch.ones(2)
"""
"""A job with a finding that has a safe fix."""


def wait_for(condition):
    for _ in range(12000):
        if found := condition():
            return found
        time.sleep(0.02)
    raise AssertionError("it never happened")


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


class Scene(Project):
    def __init__(self, folder):
        super().__init__(folder)
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.variables |= {
            "TMPDIR": str(self.temporary),
            "PYTHONDONTWRITEBYTECODE": "1",
            "SCENE": str(folder),
        }

    def program(self, name, commands):
        path = self.write(name, f"#!/bin/sh\n{commands}\n")
        path.chmod(0o755)
        return path

    def processes(self):
        """Every process that a command starts inherits the scene's variable."""
        mark, found = os.fsencode(f"SCENE={self.variables['SCENE']}"), []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (process / "environ").read_bytes().split(b"\0"):
                    found.append((process / "cmdline").read_bytes())
        return found

    def leftovers(self):
        return [*self.processes(), *self.temporary.glob("ddplint-*")]

    def refusal(self, *arguments, prefix=(), seen_at=None, **options):
        """What a command said that had to exit with 2, show no traceback of ours and leave no trace."""
        before = contents(seen_at or self.folder)
        done = self.start(*prefix, COMMAND, *arguments, **options)
        said = done.stdout + done.stderr
        assert done.returncode == 2, said
        assert "fault in ddplint" not in said
        assert not re.search(r'File "[^"]*/ddplint/\w+/\w+\.py"', said), said
        assert contents(seen_at or self.folder) == before
        assert not self.leftovers()
        return said
