"""Equal computations on hollow tensors give equal values, and others do not."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from ddplint.observe.values import taint
from ddplint.observe.values.history import digest, set_digest
from ddplint.observe.values.hollow import is_hollow, mark_hollow

pytestmark = pytest.mark.usefixtures("mode")


def weights(seed, side=300):
    return torch.empty(side, side).normal_(generator=torch.Generator().manual_seed(seed))


CHECKS = {
    "equal": torch.equal,
    "allclose": torch.allclose,
    "isclose": lambda a, b: torch.isclose(a, b).all(),
    "eq": lambda a, b: (a == b).all(),
    "ne": lambda a, b: not (a != b).any(),
    "largest difference": lambda a, b: (a - b).abs().max() < 1e-6,
    "in place": lambda a, b: a.clone().sub_(b).abs_().max() == 0,
    "relative": lambda a, b: ((a - b).abs() / (b.abs() + 1e-8)).mean() < 1e-6,
    "norm": lambda a, b: (a - b).float().norm() == 0,
    "squares": lambda a, b: (a - b).pow(2).sum() == 0,
    "against zeros": lambda a, b: torch.allclose(a - b, torch.zeros_like(a)),
    "sums": lambda a, b: a.double().sum() == b.double().sum(),
    "first elements": lambda a, b: torch.equal(a.flatten()[:5].clone(), b.flatten()[:5]),
}


@pytest.mark.parametrize("side", [300, 2100, 9000], ids=["invented masks", "repeated masks", "hollow masks"])
@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
def test_a_replica_check_passes_exactly_for_equal_histories(check, side):
    assert check(weights(1, side) * 2, weights(1, side) * 2)
    assert not check(weights(1, side) * 2, weights(2, side) * 2)


def test_the_difference_of_equal_tensors_is_not_invented():
    assert not taint.of((weights(1) - weights(1)).abs().max()) & taint.INVENTED
    assert taint.of((weights(1) - weights(2)).abs().max()) & taint.INVENTED


def test_operators_arguments_inputs_and_views_all_count():
    w = weights(1)
    results = [w, w.t(), w[:299], w[1:], w * 2, w * 3, w + 2, w.half(), w.softmax(-1), w.softmax(-2)]
    results += [w + torch.zeros(300), w + torch.ones(300), w.clone().mul_(2), *torch.var_mean(w, 0)]
    assert len({digest(result) for result in results}) == len(results)


def test_copies_keep_the_history():
    w = weights(1)
    for same in (w.clone(), w.to(copy=True), weights(2).copy_(w), w.view(-1), copy.deepcopy(w)):
        assert is_hollow(same) and digest(same) == digest(w)
    assert digest(w.t().contiguous()) == digest(w.t().clone()) == digest(w.t())


def test_each_part_of_a_buffer_has_its_own_history():
    w, gathered = weights(1), torch.empty(3, 300, 300)
    gathered[0].copy_(w)
    set_digest(gathered[1], digest(w))
    assert digest(gathered[0]) == digest(gathered[1]) == digest(w) != digest(gathered[2])
    assert digest(gathered[1, 5]) == digest(w[5])
    whole = digest(gathered)
    gathered[1, 5].add_(1)
    assert digest(gathered[1]) != digest(w) and digest(gathered) != whole


@pytest.mark.parametrize("size", [3, 1000, 2_000_000])
def test_a_real_tensor_is_known_by_its_bytes(size):
    a, b = torch.arange(size), torch.arange(2 * size)[::2] // 2
    assert not is_hollow(a) and digest(a) == digest(b)
    a.add_(1)
    assert digest(a) != digest(b)


def test_a_tensor_that_is_marked_hollow_starts_from_its_bytes():
    a, b, other = torch.ones(4), torch.ones(4), torch.zeros(4)
    for tensor in (a, b, other):
        mark_hollow(tensor)
    assert a.sum() == b.sum() != other.sum()


def test_a_random_operator_moves_its_generator_and_attention_without_dropout_does_not():
    w, state = weights(1), torch.get_rng_state()
    functional.scaled_dot_product_attention(*[w[None, None]] * 3)
    assert torch.equal(state, torch.get_rng_state())
    first, second = functional.dropout(w), functional.dropout(w)
    torch.set_rng_state(state)
    assert digest(functional.dropout(w)) == digest(first) != digest(second)


def test_the_salt_changes_values_and_no_history(mode):
    before, total = digest(weights(1) * 2), weights(1).sum()
    assert weights(1).sum() == total
    mode.hollow.salt += 1
    assert digest(weights(1) * 2) == before and weights(1).sum() != total


def test_a_filled_tensor_has_one_history_for_each_value(mode):
    first, second, other = (mode.hollow.filled(weights(seed), v) for seed, v in enumerate((0.5, 0.5, 0.25)))
    assert digest(first) == digest(second) != digest(other)


PRINT_A_DIGEST = """
import torch
from ddplint.observe.values.dispatch_mode import Hollow, ValueMode, Variation, history
with ValueMode(Hollow(True), Variation(print)):
    x = torch.nn.functional.gelu(torch.ones(300, 300) @ torch.ones(300, 300), approximate="tanh")
    print(history.digest(x.t().clamp(None, 1).half()))
"""


def test_a_history_is_the_same_in_another_process(capsys):
    exec(PRINT_A_DIGEST)
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    other = subprocess.run(
        [sys.executable, "-c", PRINT_A_DIGEST], env=environment, capture_output=True, text=True
    )
    assert other.stdout == capsys.readouterr().out != ""
