"""Builds the wheel, which takes minutes: pytest -m wheel"""

import importlib.util
import sys
from pathlib import Path

import pytest

from linter.project import MODEL, ROOT, job


@pytest.mark.wheel
def test_the_wheel_works_alone_with_another_environments_torch(project, tmp_path):
    for name in ("PYTHONPATH", "DDPLINT_PYTHON"):
        project.variables.pop(name, None)

    def succeed(*command):
        done = project.start(*command)
        assert done.returncode == 0, done.stdout + done.stderr

    succeed(sys.executable, "-m", "venv", tmp_path / "tool")
    succeed(tmp_path / "tool/bin/pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("ddplint-*-py3-none-linux_*.whl")
    succeed(tmp_path / "tool/bin/pip", "install", wheel)
    # This environment borrows torch, and has no ddplint.
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path / "training")
    (site,) = tmp_path.glob("training/lib/python*/site-packages")
    (site / "torch.pth").write_text(str(Path(importlib.util.find_spec("torch").origin).parents[1]))

    command = tmp_path / "tool/bin/ddplint"
    assert "LLVM" not in project.start("ldd", command).stdout
    project.write("net.py", MODEL)
    project.write("job.py", job("True"))
    assert "cannot import torch" in project.start(command, "check", "job.py").stdout
    save = "import net, torch; torch.jit.script(net.Net(True)).save('net.pt')"
    project.start(tmp_path / "training/bin/python", "-c", save)
    for cached in (0, 2):
        done = project.start(command, "check", "-v", "job.py", "net.pt", "--python", tmp_path / "training")
        assert done.stdout.count("error[unused-parameter]") == 2, done.stdout + done.stderr
        assert done.stderr.count("answered from the cache") == cached
