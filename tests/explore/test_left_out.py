"""Which of the script's numbers answer for the rounds of an evaluation that were left out."""

from types import SimpleNamespace

import pytest

from ddplint.programs.landmarks import Landmarks
from ddplint.programs.left_out import LeftOutRounds


def in_last_round(test, values, real):
    """The script's test, after it has met one of the values in each round that is kept."""
    loop = SimpleNamespace(serial=0, real=real)
    loop.left_out = lambda start: range(start + loop.served, start + real)
    rounds = LeftOutRounds(lambda: loop)
    hooks = SimpleNamespace(compared=rounds.compared, remainder=Landmarks(rounds).remainder)
    for loop.served, value in enumerate(values, 1):
        loop.is_in_last_round = loop.served == len(values)
        outcome = test(hooks, value)
    return outcome


@pytest.mark.parametrize("last_batch", [4, 1])
@pytest.mark.parametrize("beyond_total", [-4, 0, 1])
def test_a_count_reaches_its_real_total_and_no_more(last_batch, beyond_total):
    limit = 4 * 499 + last_batch + beyond_total
    values = [4, 8, 12, 12 + last_batch]
    assert in_last_round(lambda hooks, seen: hooks.compared(seen) >= limit, values, 500) == (
        beyond_total <= 0
    )


@pytest.mark.parametrize("lengths", [[30, 41], [30, 31], [30, 41, 45], [30, 41, 52, 40], [41, 30, 19]])
def test_a_length_that_happens_to_rise_is_no_count(lengths):
    assert in_last_round(lambda hooks, length: hooks.compared(length) <= 128, lengths, 300)


@pytest.mark.parametrize(("period", "remainder"), [(4, 2), (8, 6), (100, 0), (2000, 14)])
def test_only_a_multiple_that_was_left_out_changes_a_remainder(period, remainder):
    assert in_last_round(lambda hooks, seen: hooks.remainder(seen, period), [4, 8, 12, 14], 300) == remainder
