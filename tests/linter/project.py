"""A scratch project, and the ddplint command run in it."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = os.environ.get("DDPLINT") or str(Path(sys.executable).with_name("ddplint"))

MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, spare=False):
        super().__init__()
        self.body = nn.Linear(4, 4)
        if spare:
            self.spare = nn.Linear(4, 4)

    def forward(self, x):
        return self.body(x)


def build(spare=False):
    return Net(bool(spare)), lambda model: model(torch.randn(2, 4)).sum()
"""


def job(spare="False", imports=""):
    """A job that has an unused layer if the expression `spare` is true."""
    return f"{imports}\nfrom net import build\n\n\ndef job():\n    return build({spare})\n"


class Project:
    def __init__(self, folder):
        self.folder = folder / "project"
        self.folder.mkdir()
        self.cache = folder / "cache"
        unset = ("NO_COLOR", "FORCE_COLOR", "DDPLINT_NO_CACHE")
        self.variables = {name: value for name, value in os.environ.items() if name not in unset}
        self.variables["DDPLINT_CACHE_DIR"] = str(self.cache)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def replace(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def start(self, *command, inside=".", **variables):
        return subprocess.run(
            command, cwd=self.folder / inside, env=self.variables | variables, capture_output=True, text=True
        )

    def run(self, *arguments, **options):
        return self.start(COMMAND, *arguments, **options)

    def reports(self, *arguments, **options):
        done = self.run("check", "--output-format", "json", *arguments, **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)["targets"]


def rules(report, key="findings"):
    """Those of the findings under the job's own setting."""
    return [finding["rule"] for finding in report[key] if report["setting"] in finding["settings"]]
