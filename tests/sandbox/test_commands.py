"""Whichever command runs the user's code, it runs in the sandbox or not at all."""

import http.server
import json
import os
import shutil
import socket
import sys
import threading

import pytest

from check.running import FIXTURES
from linter.project import COMMAND, Project
from sandbox.inside import WITHOUT_LANDLOCK, output_of, state_of

REAL = ("checkpoint-40000/model.pt", "backup/model.pt", "state.json", "optimizer.pkl", "metrics.csv")
TORCHRUN = (
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
)
VERIFY = (COMMAND, "verify", "--backend=gloo", "--steps=3")
IN_PYTEST = """
import ddplint
def job():
    import train
    return train.job()
print(ddplint.check(job).findings[0].rule)
"""
JOB = "import torch\ndef job(): return torch.nn.Linear(2, 2), torch.ones(2)\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_no_command_changes_an_experiment(project, tmp_path):
    shutil.copy(FIXTURES / "experiment/train.py", project.folder)
    for name in REAL:
        os.utime(project.write(name, "real").parent, (1000, 1000))
    (project.folder / "latest").symlink_to("checkpoint-40000")
    before = state_of(project.folder)
    # Each with words that it says only if the job ran.
    for command, words in {
        (COMMAND, "check", "train.py", "train.py:same_job"): "unused-parameter",
        (*WITHOUT_LANDLOCK, COMMAND, "check", "--diff", "--unsafe-fixes", "train.py"): "+++",
        (COMMAND, "graph", "train.py", "--output", tmp_path / "model.html"): "model.html",
        (COMMAND, "run", "train.py"): "unused-parameter",
        (*VERIFY, "train.py", "train.py:same_job"): "confirmed",
        (*VERIFY, "run", "train.py"): "confirmed",
        (*TORCHRUN, *VERIFY, "train.py"): "confirmed",
        (sys.executable, "-c", IN_PYTEST): "unused-parameter",
    }.items():
        done = project.start(*command)
        said = done.stdout + done.stderr
        assert words in said
        assert "AssertionError" not in said
        assert state_of(project.folder) == before, command


def test_under_torchrun_a_rank_reaches_only_its_peers(project):
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        tracker.setblocking(False)
        report = f"import socket\nassert socket.socket().connect_ex({tracker.getsockname()})\n"
        project.write("job.py", report + JOB)
        assert project.start(*TORCHRUN, *VERIFY, "job.py").returncode == 0
        with pytest.raises(BlockingIOError):
            tracker.accept()


@pytest.mark.parametrize("command", ["check", "run", "verify"])
def test_an_interpreter_without_the_view_runs_nothing(project, command):
    """Its loader fails to open the library, and goes on without it."""
    loses_it = (
        "import ctypes, os, sys\nctypes.CDLL(None).ddplint_sandbox_bypass(1)\n"
        "os.execve(sys.executable, [sys.executable, *sys.argv[1:]], {**os.environ, 'LD_PRELOAD': 'gone.so'})"
    )
    python = project.write("python", f"#!{sys.executable}\n{loses_it}")
    python.chmod(0o755)
    project.write("job.py", "open('ran', 'w')")
    done = project.start(*WITHOUT_LANDLOCK, COMMAND, command, "--python", python, "job.py")
    assert done.returncode == 2
    assert "the sandbox is not active" in done.stdout + done.stderr
    assert not (project.folder / "ran").exists()


def test_an_installation_without_the_library_runs_nothing(project, tmp_path):
    project.write("job.py", "")
    (tmp_path / "bin").mkdir()
    done = project.start(shutil.copy(COMMAND, tmp_path / "bin"), "check", "job.py")
    assert done.returncode == 2
    assert "cannot set up the sandbox: libddplint_sandbox.so is missing" in done.stdout + done.stderr


def test_a_kernel_without_landlock_is_pointed_out(project):
    program = "from ddplint.host import isolation; print(*isolation.caveats())"
    said = output_of(sys.executable, "-c", program, cwd=project.folder, prefix=WITHOUT_LANDLOCK)
    assert "Landlock is not available" in said


def test_only_bytecode_of_untouched_installed_files_is_kept(project, tmp_path):
    for name in ("site-packages/real.py", "site-packages/edited.py", "own.py"):
        project.write(name, "")
    edit = "open('site-packages/edited.py', 'w').write('made_up = 1')\n"
    project.write("job.py", edit + "import real, edited, own\n" + JOB)
    project.variables.pop("PYTHONDONTWRITEBYTECODE", None)
    before = state_of(project.folder)
    variables = {
        "XDG_CACHE_HOME": str(tmp_path / "home"),
        "PYTHONPATH": str(project.folder / "site-packages"),
    }
    assert project.run("check", "job.py", **variables).returncode == 0
    kept = tmp_path / "home/ddplint/__pycache__" / project.folder.relative_to("/")
    assert [path.name.partition(".")[0] for path in kept.rglob("*.pyc")] == ["real"]
    assert state_of(project.folder) == before


def test_a_hub_models_configuration_is_downloaded_and_not_kept(project, tmp_path):
    pytest.importorskip("transformers")
    config = json.dumps({"model_type": "gpt2", "n_layer": 1, "n_embd": 16, "n_head": 2}).encode()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = self.path.endswith("/config.json")
            self.send_response(200 if found else 404)
            headers = {"ETag": "1" * 40, "X-Repo-Commit": "2" * 40, "Content-Length": len(config) * found}
            for name, value in (headers | ({} if found else {"X-Error-Code": "EntryNotFound"})).items():
                self.send_header(name, value)
            self.end_headers()
            return found

        def do_GET(self):
            self.wfile.write(config * self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")}
        (report,) = project.reports("hf:someone/tiny", HF_HUB_OFFLINE="0", NO_PROXY="127.0.0.1", **variables)
        hub.shutdown()
    assert report.get("verdicts", {}).get("default", {}).get("result") == "ok", report
    assert not (tmp_path / "hub").exists()
