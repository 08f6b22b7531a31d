"""Launchers that write their worker, return before it, or hand it to Slurm."""

import shlex

import pytest

from check.running import source_line
from ddplint.host import slurm
from script.running import run

WORKER = """\
import os, torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.head = nn.LayerNorm(2), nn.Linear(2, 2), nn.Linear(2, 2)
    def forward(self, x):
        hidden = self.norm(x)
        hidden = self.up(hidden)
        return self.head(x)
torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(Net())
for step in range(3):
    model(torch.ones(2)).sum().backward()
"""
SUBMITS = f"""\
import os, subprocess, sys
open("made.py", "w").write({WORKER!r})
for rank in "01":
    subprocess.Popen([sys.executable, "made.py"], env=dict(os.environ, RANK=rank, WORLD_SIZE="2"))
"""
BATCH = """\
#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=3  # One for each GPU.
#SBATCH --gres gpu:a100:3
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --label python train.py
"""
TASK = """\
import os, torch, library
rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
assert library.RANK == rank
assert (size, torch.cuda.device_count(), int(os.environ["SLURM_LOCALID"])) == (6, 3, rank % 3)
torch.distributed.init_process_group("gloo", rank=rank, world_size=size)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
for step in range(3):
    model(torch.ones(2)).sum().backward()
    with torch.no_grad():
        model.module.weight[:1].mul_(0.5).float()
    if os.environ["SLURM_NODEID"] == "1":
        torch.distributed.barrier()
"""


def test_a_generated_worker_that_outlives_its_launcher(tmp_path):
    (tmp_path / "submit.py").write_text(SUBMITS)
    code, report = run("--", "python", "submit.py", cwd=tmp_path)
    assert code == 1, report
    (finding,) = (each for each in report["findings"] if "default" in each["settings"])
    assert finding["parameters"] == ["norm.weight", "norm.bias", "up.weight", "up.bias"]
    assert source_line(finding["location"]).startswith("subprocess.Popen")


def test_a_launch_script_may_set_its_own_python_path(tmp_path):
    (source := tmp_path / "src").mkdir()
    (source / "worker.py").write_text(WORKER)
    (tmp_path / "train.sh").write_text("export PYTHONPATH=src\ntorchrun --nproc-per-node 2 -m worker\n")
    code, report = run("--", "sh", "train.sh", cwd=tmp_path)
    assert code == 1, report
    assert "norm.weight" in report["findings"][0]["parameters"]


def test_a_batch_script_gets_its_nodes(tmp_path):
    (tmp_path / "job.sh").write_text(BATCH)
    (tmp_path / "train.py").write_text(TASK)
    (site := tmp_path / "site-packages").mkdir()
    (site / "library.py").write_text('import os\nRANK = int(os.getenv("RANK", -1))\n')
    code, report = run("--", "sbatch", "job.sh", cwd=tmp_path, PYTHONPATH=str(site))
    assert code == 1, report
    assert report["findings"][0]["rule"] == "divergent-collective"


@pytest.mark.parametrize(
    ("options", "nodes", "tasks", "gpus"),
    [
        ("-N2 -n 16 --gpus-per-task 1", "2", "16", "8"),
        ("--exclusive --nodes=2-4 -l --gpus-per-node=h100:4 -p long", "2", "2", "4"),
        ("-n1", "1", "1", None),
        ("-u", "4", "8", None),
    ],
)
def test_options_of_srun_within_four_nodes(options, nodes, tasks, gpus):
    parsed, command = slurm.parse(shlex.split(f"{options} python -u train.py"))
    variables = slurm.allocation(
        parsed, {"SLURM_NNODES": "4", "SLURM_NTASKS_PER_NODE": "2" if "-u" in options else "1"}
    )
    assert command == ["python", "-u", "train.py"]
    assert [variables.get(f"SLURM_{name}") for name in ("NNODES", "NTASKS", "GPUS_ON_NODE")] == [
        nodes,
        tasks,
        gpus,
    ]


STARTS_ITS_OTHER_RANKS = """\
import os, subprocess, sys, torch
if "LOCAL_RANK" not in os.environ:
    os.environ.update(LOCAL_RANK="0", WORLD_SIZE="3")
    for rank in "12":  # As Lightning does. The copy reads the rank, so ddplint's ranks all come here.
        variables = os.environ.copy() | {"LOCAL_RANK": rank}
        subprocess.run([sys.executable, "-c", "print('a real', 'rank')"], env=variables)
torch.distributed.init_process_group("gloo", rank=int(os.environ["LOCAL_RANK"]), world_size=3)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
model(torch.ones(2)).sum().backward()
print("trained")
"""


def test_no_rank_really_starts_the_others(tmp_path):
    (tmp_path / "train.py").write_text(STARTS_ITS_OTHER_RANKS)
    code, report = run("--script-log", "log", "--", "python", "train.py", cwd=tmp_path)
    log = (tmp_path / "log").read_text()
    assert (code, log.count("trained"), log.count("a real rank")) == (0, 3, 0), report
