"""The dispatch mode spreads a value's facts."""

import contextlib
import pickle

import pytest
import torch

from ddplint.observe.sharding import portions
from ddplint.observe.values import taint
from ddplint.observe.values.taint import HOST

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
def test_a_write_to_state_is_told_with_whether_it_builds_on_the_old_values(mode, size):
    state, other, told = known(size, copies=("piece",), origins=1), known(size, origins=2), []
    mode.on_state_write = lambda target, facts: told.append(facts.origins)
    known(size).add_(state)
    state[:2].copy_(other[:2])
    state.copy_(other)
    assert told == [3, 2]


@REAL_AND_HOLLOW
def test_state_is_an_origin_only_where_its_values_matter(size):
    state = known(size, origins=1)
    assert taint.facts(torch.zeros_like(state)).origins == 0
    assert taint.facts((state * known(size, origins=4)).sum()).origins == 5


@pytest.mark.parametrize("rows", [8, 100_000])
def test_batch_norm_reads_its_statistics_only_in_eval(rows):
    norm = torch.nn.BatchNorm1d(4)
    taint.facts(norm.running_mean).origins = 1
    assert taint.facts(norm(torch.randn(rows, 4))).origins == 0
    assert norm.running_mean.any()
    assert taint.facts(norm.eval()(torch.randn(rows, 4))).origins == 1


def test_a_test_against_a_limit_keeps_its_subject_and_one_for_infinity_has_none():
    def subject(value, test):
        return taint.facts(test(known(1, bits=taint.DATA) * value)).subject

    assert subject(2, lambda x: (x > 9).any()) == subject(2, lambda x: x > 9) != subject(3, lambda x: x > 9)
    assert subject(2, torch.isfinite) is None


@REAL_AND_HOLLOW
def test_a_gradients_label_follows_its_elements(size):
    def owners(tensor):
        return [(begin // size, end // size, name) for begin, end, name, _ in portions.of(tensor)]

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
    assert [portions.of(result) for result in results] == [[], [(0, 100_000, "b", None)]]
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
