"""The oracle on small scripts whose outcome is plain to see."""

import textwrap

import pytest

PREAMBLE = """\
import os, time, torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
dist.init_process_group("gloo")
rank = dist.get_rank()
rows = torch.arange(24.0).view(12, 2) / 24
torch.manual_seed(0)
net = torch.nn.Linear(2, 2)
def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""
DDP = "model = DistributedDataParallel(net)\n"
TRAIN = "train(model, rows[rank::2].split(2))\n"
SHARD = """\
from torch.distributed.fsdp import fully_shard
model = fully_shard(net, mesh=dist.init_device_mesh("cpu", (2,)))
"""


def sampled(options, each_epoch="pass"):
    return DDP + textwrap.dedent(f"""\
        sampler = DistributedSampler(rows, {options})
        for epoch in range(2):
            {each_epoch}
            train(model, DataLoader(rows, 2, sampler=sampler))
        """)


@pytest.mark.parametrize(
    ("body", "kind", "stopped_in"),
    [
        ("if rank == 1:\n    dist.barrier()", "hang", ["dist.barrier()"]),
        ("if rank == 1:\n    dist.barrier()\ndist.destroy_process_group()", "hang", ["dist.barrier()"]),
        ("if rank == 1:\n    dist.new_group([0, 1])", "hang", []),
        (
            "dist.all_reduce(torch.ones(1 + rank))",
            "collective_mismatch",
            ["dist.all_reduce(torch.ones(1 + rank))"],
        ),
        ("dist.broadcast(rows, src=rank)", "collective_mismatch", ["dist.broadcast(rows, src=rank)"]),
        ("1 / rank\ndist.barrier()", "error", ["1 / rank"]),
        # A peer that sleeps or computes for longer than the oracle looks is only slow.
        ("time.sleep(rank)\ndist.barrier()", "ok", []),
        ("while rank and time.process_time() < 0.8:\n    pass\ndist.barrier()", "ok", []),
        (DDP + TRAIN, "ok", []),
        (DDP + TRAIN + "net.bias.data += rank", "parted_replicas", []),
        (DDP + "train(model, rows.split(2))", "same_samples", []),
        (sampled("", "sampler.set_epoch(epoch)"), "ok", []),
        (sampled("shuffle=False"), "ok", []),
        (sampled(""), "same_order", []),
        (sampled("4, rank, shuffle=False"), "lost_samples", []),
    ],
)
def test_outcome_and_lines(oracle, body, kind, stopped_in):
    source = PREAMBLE + body
    outcome = oracle.observe(source)
    assert (outcome.kind, [source.splitlines()[n - 1].strip() for n in outcome.lines]) == (kind, stopped_in)


def test_an_error_of_ddp_outranks_the_peer_that_it_leaves_waiting(oracle):
    source = PREAMBLE + DDP + "net.bias.requires_grad_(rank == 0)\n" + TRAIN
    assert oracle.observe(source).kind == "unfinished_reduction"


def test_nodes_and_groups(oracle):
    groups = PREAMBLE + "nodes = [dist.new_group([0, 1]), dist.new_group([2, 3])]\n"
    by_node = (
        groups + "dist.all_reduce(torch.ones(1 + rank // 2), group=nodes[int(os.environ['GROUP_RANK'])])"
    )
    assert oracle.observe(by_node, nodes=2, per_node=2).kind == "ok"
    leaders = groups + "if os.environ['LOCAL_RANK'] == '0':\n    dist.barrier(nodes[rank // 2])"
    assert oracle.observe(leaders, nodes=2, per_node=2).detail == "rank 0 in barrier(); rank 2 in barrier()"


def test_each_rank_has_its_own_clock(oracle):
    count = "began = time.time()\n" + TRAIN + "dist.all_reduce(torch.ones(round((time.time() - began) / 60)))"
    assert oracle.observe(PREAMBLE + DDP + count).kind == "collective_mismatch"


def test_sharded_weights_are_compared_with_the_reference(oracle):
    sharded, reference = PREAMBLE + SHARD + TRAIN, PREAMBLE + DDP + TRAIN
    assert oracle.observe(sharded, reference=reference).kind == "ok"
    assert oracle.observe(sharded, reference=reference.replace("lr=0.1", "lr=0.2")).kind == "wrong_update"
