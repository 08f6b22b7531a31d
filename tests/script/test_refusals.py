"""Scripts that cannot be checked, and what the sandbox keeps from them."""

import socket
import sys
from types import SimpleNamespace

import pytest

from ddplint.host import isolation
from script.running import run

START = """
import torch, torch.distributed as dist
dist.init_process_group("nccl")
model = torch.nn.Linear(2, 2)
"""
WRAP = START + "model = torch.nn.parallel.DistributedDataParallel(model)\n"
CASES = {
    "no_ddp": ("import torch; print('all alone')", ["no DistributedDataParallel was built", "all alone"]),
    "no_backward": (WRAP, ["ended before its first backward"]),
    "no_data": (WRAP + "open('/data/train.bin')", ["/data/train.bin", "small sample"]),
    "fsdp": (START + "from torch.distributed.fsdp import fully_shard\nfully_shard(model)", ["uses FSDP"]),
    "cuda_kernel": (
        WRAP + "library = torch.library.Library('own', 'DEF'); library.define('fused(Tensor x) -> Tensor')\n"
        "library.impl('fused', torch.relu, 'CUDA'); torch.ops.own.fused(torch.ones(2).cuda())",
        ["own::fused", "CUDA-only kernel"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_names_the_cause(name, tmp_path):
    source, phrases = CASES[name]
    (tmp_path / "train.py").write_text(source)
    code, report = run("-m", "train", cwd=tmp_path)
    assert code == 2
    assert [phrase for phrase in phrases if phrase not in report["error"]] == [], report["error"]


def test_a_tracker_that_the_script_did_not_start_is_out_of_reach(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        tracker.setblocking(False)
        connect = f"exec 3<>/dev/tcp/127.0.0.1/{tracker.getsockname()[1]}"
        _, report = run("--", "bash", "-c", connect, cwd=tmp_path)
        assert "Network is unreachable" in report["error"]
        with pytest.raises(BlockingIOError):
            tracker.accept()


def test_a_child_with_an_environment_of_its_own_stays_inside(tmp_path):
    python = (
        "import os, subprocess as s; os.environ.clear(); open('a', 'w');"
        "s.run(['/bin/sh', '-c', '>b'], env={});"
        "os.waitpid(os.posix_spawn('/bin/sh', ['sh', '-c', '>c'], {}), 0)"
    )
    steps = f'{sys.executable} -c "{python}"; env -i sh -c ">d"; unset LD_PRELOAD; touch e; echo $(ls)'
    _, report = run("--", "bash", "-c", steps, cwd=tmp_path)
    assert report["error"].endswith("a b c d e")
    assert list(tmp_path.iterdir()) == []


def test_a_kernel_without_landlock_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.setenv("DDPLINT_SANDBOX", str(tmp_path))
    assert isolation.caveats() == []
    monkeypatch.setattr(isolation, "_libc", SimpleNamespace(syscall=lambda *_: -1))
    isolation.forbid_other_writes(tmp_path)
    assert "Landlock is not available" in isolation.caveats()[0]


def test_a_command_sees_its_own_changes_and_nobody_else_does(tmp_path):
    (tmp_path / "kept/deep").mkdir(parents=True)
    (tmp_path / "kept/deep/file").write_text("old")
    steps = "ln -s kept/deep/file link; echo new >> link; mv kept moved; sed -i s/old/x/ moved/deep/file"
    _, report = run(
        "--", "bash", "-c", f"{steps}; rm link; echo $(find . | sort) $(cat moved/*/*)", cwd=tmp_path
    )
    assert report["error"].endswith(". ./moved ./moved/deep ./moved/deep/file xnew")
    assert [path.name for path in tmp_path.rglob("*")] == ["kept", "deep", "file"]
    assert (tmp_path / "kept/deep/file").read_text() == "old"
