"""The dispatch mode spreads a value's facts."""

import contextlib
import pickle

import pytest
import torch

from ddplint.observe import portions, taint
from ddplint.observe.taint import HOST

pytestmark = pytest.mark.usefixtures("mode")
REAL_AND_HOLLOW = pytest.mark.parametrize("size", [4, 100_000])


def known(size=4, **fields):
    tensor = torch.ones(size)
    for name, value in fields.items():
        setattr(taint.facts(tensor), name, value)
    return tensor


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [(HOST, HOST, HOST), (HOST, 1, 1), (None, 0, 0), (0, None, 0), (HOST, None, None), (None, HOST, None)],
)
def test_a_fresh_result_is_on_the_device_of_its_inputs(first, second, result):
    assert taint.facts(known(device=first) + known(device=second)).device == result


def test_a_factory_and_a_write_decide_no_device():
    assert taint.facts(torch.ones(2)).device is None
    assert taint.facts(known(device=HOST).copy_(known(device=0))).device == HOST


@REAL_AND_HOLLOW
def test_a_write_to_state_is_placed_unless_an_optimizer_makes_it(mode, size):
    state, other = known(size, is_state=True), known(size)
    mode.is_updating = True
    state.add_(1)
    mode.is_updating = False
    other.add_(state)
    assert taint.facts(state).changed_at is taint.facts(other).changed_at is None
    state[:2].mul_(2)
    assert taint.facts(state).changed_at.site.file == __file__


@REAL_AND_HOLLOW
def test_state_is_read_only_where_its_values_matter(mode, size):
    state = known(size, is_state=True)
    state.sum()
    mode.notes_reads = True
    state.copy_(torch.zeros_like(state))
    torch.add(known(size), 1, out=state)
    assert not mode.state_read
    state.sum()
    assert mode.state_read == {id(taint.facts(state))}


@pytest.mark.parametrize("rows", [8, 100_000])
def test_batch_norm_writes_its_statistics_in_training_and_reads_them_in_eval(mode, rows):
    norm = torch.nn.BatchNorm1d(4)
    statistics = taint.facts(norm.running_mean)
    statistics.is_state = mode.notes_reads = True
    norm(torch.randn(rows, 4)).sum().backward()
    assert statistics.changed_at and not mode.state_read and norm.running_mean.any()
    norm.eval()(torch.randn(rows, 4))
    assert mode.state_read == {id(statistics)}


@REAL_AND_HOLLOW
def test_a_gradients_label_follows_its_elements(size):
    def owners(tensor):
        return [(begin // size, end // size, name) for begin, end, name in portions.of(tensor)]

    a, b = known(size), known(size)
    portions.label(a, "a")
    portions.label(b, "b")
    bucket = torch.cat([a, torch.zeros(size), b]).half() / 2
    assert owners(bucket) == [(0, 1, "a"), (2, 3, "b")]
    bucket[:size].copy_(b)
    assert owners(bucket) == [(0, 1, "b"), (2, 3, "b")]
    assert owners(bucket[size:]) == [(1, 2, "b")]
    assert not owners(bucket.zero_())
    assert not any(map(portions.of, (a.norm(), a + b, known(size, is_state=True).add_(a))))


def test_a_foreach_operator_keeps_its_positions_apart():
    tensors = [known(bits=taint.LOCAL), known(100_000)]
    portions.label(tensors[1], "b")
    results = torch._foreach_mul(tensors, [2.0, 3.0])
    assert [portions.of(result) for result in results] == [[], [(0, 100_000, "b")]]
    assert [taint.of(result) for result in results] == [taint.LOCAL, taint.INVENTED]
    torch._foreach_addcmul_(tensors, results, results, torch.tensor([5.0, 7.0]))
    assert tensors[0].tolist() == [21] * 4


@REAL_AND_HOLLOW
def test_dropout_draws_on_the_device_of_its_input(mode, size):
    devices = []
    mode.drawing_on = lambda device: contextlib.nullcontext(devices.append(device))
    torch.nn.functional.dropout(known(size, device=1)).sum()
    assert devices == [1]


def test_a_sparse_tensor_keeps_its_facts_out_of_a_pickle():
    sparse = known(bits=taint.DATA).to_sparse()
    assert taint.of(sparse) == taint.DATA
    assert b"ddplint" not in pickle.dumps(sparse)
