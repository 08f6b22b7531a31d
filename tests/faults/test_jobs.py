"""Jobs that go wrong in the process itself, and interpreters that cannot run any."""

import json
import sys

import pytest

from faults.scene import Scene

PRELUDE = """
import ctypes, getpass, os, signal, subprocess, sys, time, torch
def in_step(act):
    return torch.nn.Linear(2, 2), lambda ddp: (act(), ddp(torch.ones(2)).sum())[1]
def daemon():
    if not os.fork():
        os.setsid()
        time.sleep(1000)
"""
HOG = "kept = [b'x' * 2**24 for _ in range(96)]; time.sleep(1000)"
"""It stops at 1.5 GiB, so that a broken limit fails the test and not the machine."""
BROKEN = {
    "takes_all_memory": (HOG, "took too much memory; --max-memory"),
    "asks_for_too_much": ("bytearray(2**60)", "MemoryError"),
    "is_killed": ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL, as happens when memory runs out"),
    "crashes": ("def job(): return in_step(lambda: ctypes.string_at(0))", "SIGSEGV"),
    "crashes_behind_a_fork": ("daemon(); os.abort()", "SIGABRT"),
    "gets_a_nameless_signal": ("os.kill(os.getpid(), signal.SIGRTMIN + 1)", "killed by signal"),
    "recurses": ("def job(): return job()", "RecursionError"),
    "asks_for_a_password": ("getpass.getpass()", "EOFError"),
    "opens_the_debugger": ("def job(): breakpoint(); return None", "BdbQuit"),
    "interrupts_itself": (
        "def job(): return in_step(lambda: exec('raise KeyboardInterrupt'))",
        "KeyboardInt",
    ),
    "raises_from_another": (
        "def job():\n    def step(ddp):\n        try: ddp(torch.ones(3))\n"
        "        except RuntimeError as error: raise ValueError('bad batch') from error\n"
        "    return torch.nn.Linear(2, 2), step",
        "ddp(torch.ones(3))",
    ),
}
WORKING = {
    "leaves_a_daemon": "daemon()\ndef job(): return in_step(int)",
    "leaves_a_program": "subprocess.Popen(['sleep', '1000'], start_new_session=True)\n"
    "def job(): return in_step(int)",
    "forks_and_goes_on_in_both": "os.fork()\ndef job(): return in_step(int)",
    "prints_much": "while os.fstat(1).st_size < 2**26: os.write(1, bytes(2**20))\nos.write(1, b'.')\n"
    "while os.fstat(1).st_size > 2**26: time.sleep(0.05)\ndef job(): return in_step(int)",
}
ENDLESS = {
    "sleeps": "signal.signal(signal.SIGTERM, signal.SIG_IGN); daemon()\nwhile True: time.sleep(1000)",
    "closes_every_file": "os.closerange(3, 1000)\nwhile True: time.sleep(1000)",
    "stops_itself": "def job(): return in_step(lambda: os.kill(os.getpid(), signal.SIGSTOP))",
}


def check_all(scene, sources, *options):
    """One command, so that torch is imported once. It may dump core, were it not prevented."""
    for name, source in sources.items():
        scene.write(f"{name}.py", PRELUDE + source)
    said = scene.refusal(
        *("check", "--no-cache", "--output-format", "json", *options, *(f"{name}.py" for name in sources)),
        prefix=("sh", "-c", 'ulimit -c "$(ulimit -Hc)"; exec "$@"', "sh"),
    )
    return dict(zip(sources, json.JSONDecoder().raw_decode(said)[0]["targets"], strict=True))


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    sources = {name: source for name, (source, _) in BROKEN.items()} | WORKING
    return check_all(Scene(tmp_path_factory.mktemp("jobs")), sources, "--max-memory", "1G")


@pytest.mark.parametrize("name", BROKEN)
def test_the_error_names_the_cause(name, reports):
    assert BROKEN[name][1] in reports[name]["error"]
    assert "python/ddplint" not in reports[name]["error"]


@pytest.mark.parametrize("name", WORKING)
def test_the_other_targets_still_get_their_verdicts(name, reports):
    assert reports[name].get("verdicts", {}).get("default", {}).get("result") == "ok", reports[name]


def test_jobs_that_never_end(scene):
    for report in check_all(scene, ENDLESS, "--timeout", "1").values():
        assert "did not finish in time; --timeout" in report["error"]


def test_a_script_that_takes_all_memory_or_never_ends(scene):
    said = scene.refusal("run", "--max-memory", "200M", "--", sys.executable, "-c", f"import time; {HOG}")
    assert "the command took too much memory" in said
    assert "in time; --timeout" in scene.refusal("run", "--timeout", "1", "--", "sleep", "1000")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"sitecustomize.py": "import sys; sys.modules['torch'] = None"}, "cannot import torch"),
        ({"torch.py": "raise OSError('libcudnn.so.9: cannot open')"}, "cannot import torch (libcudnn.so.9"),
        ({"torch.py": "__version__ = '2.5.1+cu121'"}, "torch 2.5.1+cu121 is too old; ddplint needs 2.6"),
        ({"torch.py": "__version__ = '2.9'", "numpy.py": "import no_numpy"}, "cannot import numpy"),
        ({"sitecustomize.py": "import sys; sys.version_info = (3, 9, 2)"}, "needs Python 3.10"),
    ],
    ids=["no torch", "broken torch", "old torch", "no numpy", "old Python"],
)
@pytest.mark.parametrize("command", ["check", "run", "verify"])
def test_an_interpreter_that_cannot_run_jobs(scene, files, cause, command):
    scene.write("job.py", "import torch")
    for name, source in files.items():
        scene.write(f"packages/{name}", source)
    assert cause in scene.refusal(command, "job.py", PYTHONPATH=str(scene.folder / "packages"))
