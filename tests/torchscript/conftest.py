import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

BINARY = os.environ.get("DDPLINT") or str(Path(sys.executable).with_name("ddplint"))


@pytest.fixture(scope="session")
def check():
    """Runs `ddplint check`; returns each target's report, and the finished process."""

    def run(*arguments, **environment):
        done = subprocess.run(
            [BINARY, "check", "--output-format", "json", *map(str, arguments)],
            env={**os.environ, "DDPLINT_PYTHON": sys.executable, **environment},
            capture_output=True,
            text=True,
        )
        assert done.stdout, done.stderr
        return json.loads(done.stdout)["targets"], done

    return run


@pytest.fixture
def save(tmp_path):
    """Scripts a model, unless it is scripted or traced already, and returns its archive."""
    import torch

    def write(model):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.jit.script(model).save(tmp_path / "model.pt")
        return tmp_path / "model.pt"

    return write
