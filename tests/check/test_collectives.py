"""Jobs over torch's own DDP and the simulated backend. Each expectation is what Gloo ranks do."""

import pytest

from check.running import check, results, shown_lines, write_jobs

PRELUDE = """
import torch, torch.distributed as dist
from torch import nn

def job():
    torch.manual_seed(rank := dist.get_rank())
    peer, model = 1 - rank, nn.Linear(4, 4)
    def step(ddp):
        loss = ddp(torch.randn(2, 4)).sum()
        exchange(ddp, rank, peer)
        return loss
    return model, step

def exchange(ddp, rank, peer):
"""
SOUND = {
    "reduce_scatter": """
        mine = torch.zeros(2)
        dist.reduce_scatter_tensor(mine, torch.arange(4.0) + rank)
        assert mine.tolist() == [4 * rank + 1, 4 * rank + 3]
    """,
    "all_to_all": """
        received = torch.zeros(2)
        dist.all_to_all_single(received, torch.tensor([0.0, 1.0]) + 10 * rank)
        assert received.tolist() == [rank, 10 + rank]
    """,
    "batched_messages": """
        theirs = torch.zeros(1)
        mine = torch.tensor([rank + 1.0])
        calls = [dist.P2POp(dist.isend, mine, peer), dist.P2POp(dist.irecv, theirs, peer)]
        for work in dist.batch_isend_irecv(calls):
            work.wait()
        assert theirs.item() == peer + 1
    """,
    "any_source": """
        if rank:
            dist.send(torch.ones(1), 0)
        else:
            assert dist.recv(torch.zeros(1)) == 1
    """,
    "functional": """
        from torch.distributed import _functional_collectives as functional
        assert functional.all_reduce(torch.tensor([rank + 1.0]), "sum", dist.group.WORLD).item() == 3
    """,
    "constructor_broadcast": """
        weights = [None, None]
        dist.all_gather_object(weights, ddp.module.weight.tolist())
        assert weights[0] == weights[1]
    """,
    "gpu_calls": """
        torch.cuda.synchronize(torch.cuda.current_device())
        with torch.autocast("cuda"):
            dist.monitored_barrier()
    """,
}
HANGING = {
    "both_send": """
        dist.send(torch.ones(1), peer)  # here
        dist.recv(torch.ones(1), peer)
    """,
    "group_made_by_one": """
        if rank == 0:  # here
            dist.new_group([0, 1])
    """,
    "rank_of_the_group": """
        if dist.group.WORLD.rank() == 1:  # here
            dist.barrier()
    """,
    "unequal_scatter": """
        dist.reduce_scatter_tensor(torch.zeros(1 + rank), torch.zeros(2 + 2 * rank))  # here
    """,
    "own_clock": """
        import time
        vars(exchange).setdefault("started", time.time())
        if time.time() - exchange.started > 600:  # here
            dist.barrier()
    """,
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    sources = {name: PRELUDE + body for name, body in (SOUND | HANGING).items()}
    return check(write_jobs(tmp_path_factory.mktemp("collectives"), sources))


@pytest.mark.parametrize("name", SOUND)
def test_each_rank_gets_the_right_values(name, reports):
    assert results(reports[name]) == ["ok"] * 3


@pytest.mark.parametrize("name", HANGING)
def test_a_hang_is_found_at_its_cause(name, reports):
    finding = reports[name]["findings"][0]
    assert results(reports[name])[0] in ("fails", "may_fail")
    assert finding["rule"] == "divergent-collective"
    assert shown_lines(finding)[0].endswith("# here")
