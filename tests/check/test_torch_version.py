import json

import pytest

from check.running import FIXTURES, check, results, write_jobs


@pytest.mark.parametrize(("version", "noted"), [("2.6.0+cu124", False), ("", False), ("3.0.0a0+git", True)])
def test_a_torch_beyond_the_tested_range_is_noted(version, noted, tmp_path):
    graph = json.loads((FIXTURES / "graphs/unused-parameter.json").read_text())
    (tmp_path / "graph.json").write_text(json.dumps(graph | {"torch_version": version}))
    caveats = check([tmp_path / "graph.json"])["graph"]["caveats"]
    assert any("is newer than" in caveat["message"] for caveat in caveats) == noted


TWO_FORWARDS = """
import contextlib
import torch
from torch import nn

# As in torch 2.6, where nothing preserves the buffers' version counters.
torch.autograd._unsafe_preserve_version_counter = contextlib.nullcontext

def job():
    def step(ddp):
        ddp.broadcast_buffers = {broadcast}
        return (ddp(torch.randn(4, 8)) * ddp(torch.randn(4, 8))).sum()

    return nn.Sequential(nn.Linear(8, 8), nn.{norm}(8)), step
"""


def test_an_older_torch_cannot_make_two_forwards_through_batch_norm(tmp_path):
    sources = {
        "plain": TWO_FORWARDS.format(norm="BatchNorm1d", broadcast=True),
        "synced": TWO_FORWARDS.format(norm="SyncBatchNorm", broadcast=True),
        "not_broadcast": TWO_FORWARDS.format(norm="BatchNorm1d", broadcast=False),
    }
    reports = check(write_jobs(tmp_path, sources))
    assert "second forward overwrites buffers" in reports["plain"]["error"]
    assert results(reports["synced"]) == results(reports["not_broadcast"]) == ["ok"] * 3
