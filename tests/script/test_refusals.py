"""Scripts that cannot be checked."""

import pytest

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
    "tensor_parallel": (
        START + "from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module\n"
        "parallelize_module(model, dist.init_device_mesh('cuda', (2,)), ColwiseParallel())",
        ["tensor parallelism", "parallelize_module"],
    ),
    "pretrained_and_split": (
        START + "from transformers import GPT2Model; GPT2Model.from_pretrained('.', tp_plan='auto')",
        ["tensor parallelism", "from_pretrained"],
    ),
    "pipeline": (
        START + "from torch.distributed.pipelining import PipelineStage; PipelineStage(model, 0, 2, 'cuda')",
        ["pipeline parallelism"],
    ),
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
