"""Which of the script's numbers answer for the rounds of an evaluation that were left out."""

import sys
import weakref
from types import SimpleNamespace

import pytest

from ddplint.programs.epochs import Epoch, _standing_for_rest
from ddplint.programs.evaluations import Evaluations
from ddplint.programs.landmarks import Landmarks
from ddplint.programs.left_out import LeftOutRounds


def evaluate(test, values, real):
    """Meets a value in each round that is kept. Returns the last outcome, and whether it is in doubt."""
    loaders = SimpleNamespace(open=weakref.WeakValueDictionary(), evaluations=Evaluations())
    loop = Epoch(loaders, ("train.py", 1, "rows"), real, iter(values), "loader")
    loop.is_evaluation, loop._stop_at = True, len(values)
    rounds = LeftOutRounds(lambda: loop)
    marks = Landmarks(rounds)
    hooks = SimpleNamespace(
        loop=loop, compared=rounds.compared, remainder=marks.remainder, contains=marks.contains
    )
    for loop.served, value in enumerate(values, 1):
        outcome = test(hooks, value)
    return outcome, bool(loaders.evaluations.take()[1])


def in_last_round(test, values, real):
    return evaluate(test, values, real)[0]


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


@pytest.mark.parametrize(
    ("test", "values", "is_doubted"),
    [
        (lambda hooks, n: hooks.compared(n) > 100, [4, 8, 12, 16], False),
        (lambda hooks, n: 100 < hooks.compared(n) < 200, [4, 8, 12, 16], True),
        (lambda hooks, n: hooks.compared(n) < 200 and hooks.compared(n) > 100, [4, 8, 12, 16], True),
        (lambda hooks, n: hooks.compared(n) < 200 and hooks.remainder(n, 100) == 0, [4, 8, 12, 16], True),
        (lambda hooks, n: 100 < hooks.compared(n) < 5000, [4, 8, 12, 16], False),
        (lambda hooks, n: hooks.compared(n) > 100, [4, 8], True),
        (lambda hooks, n: hooks.compared(n) > 100, [4, 9, 11, 20], True),
        (lambda hooks, n: hooks.compared(n) > 10, [4, 9, 11, 20], False),
        (lambda hooks, n: hooks.compared(n) > 100, [4, 9, 7, 20], False),
        (lambda hooks, n: hooks.remainder(n, 100) == 0, [4, 8], True),
        (lambda hooks, n: hooks.compared(n) == 100, [4, 8], True),
        (lambda hooks, n: hooks.compared(n) < 200 and hooks.compared(n) > 100, [4, 8, 12], True),
    ],
)
def test_a_cut_is_in_doubt_where_its_last_round_cannot_answer_for_the_others(test, values, is_doubted):
    assert evaluate(test, values, 300)[1] == is_doubted


@pytest.mark.parametrize(("limit", "expected"), [(1000, (True, False)), (1_000_000, (False, True))])
def test_a_limit_past_the_counted_part_of_a_stream_puts_its_cut_in_doubt(limit, expected):
    assert evaluate(lambda hooks, seen: hooks.compared(seen) > limit, [4, 8, 12, 16], None) == expected


def index(hooks):
    return _standing_for_rest(hooks.loop, 0, hooks.loop.served - 1, None)[0]


@pytest.mark.parametrize(
    ("test", "is_doubted"),
    [
        (lambda hooks, _: index(hooks) == 15_000, True),
        (lambda hooks, _: index(hooks) >= 50_000, True),
        (lambda hooks, _: (index(hooks) + 1) % 20_000 == 0, True),
        (lambda hooks, _: hooks.contains(index(hooks), {15_000}), True),
        (lambda hooks, seen: hooks.remainder(seen, 100_000) == 0, True),
        (lambda hooks, seen: hooks.remainder(seen + 1, 100_000) == 0, False),
        (lambda hooks, _: index(hooks) * 64 / 1e6 is None, False),
        (lambda hooks, _: index(hooks) >= 10**9, False),
        (lambda hooks, seen: hooks.compared(seen) >= sys.maxsize, False),
    ],
)
def test_a_round_past_the_counted_part_is_doubted_only_where_a_stream_may_reach_it(test, is_doubted):
    assert evaluate(test, [4, 8, 12, 16], None) == (False, is_doubted)
    assert evaluate(test, [4, 8, 12, 16], 300) == (False, False)


@pytest.mark.parametrize("container", [{50, 60}, {50: "cat"}, (50,), range(50, 60)])
@pytest.mark.parametrize(("real", "is_met"), [(300, True), (40, False)])
def test_an_index_is_found_in_any_container_that_a_round_left_out_is_in(container, real, is_met):
    assert in_last_round(lambda hooks, _: hooks.contains(index(hooks), container), [1] * 4, real) == is_met


def test_a_buffer_that_is_drained_in_the_last_round_is_seen_to_be_empty():
    def drain(hooks, rows):
        return [hooks.compared(each) >= 100 for each in (rows, 0)]

    assert in_last_round(drain, [4, 8, 12, 16], 300) == [True, False]


def test_a_number_that_the_script_keeps_does_not_keep_its_evaluation_open():
    evaluations = []

    def keep(hooks, seen):
        evaluations.append(weakref.ref(hooks.loop))
        return hooks.compared(seen)

    kept = in_last_round(keep, [4, 8, 12, 16], 300)
    assert kept > 100
    assert evaluations[-1]() is None


@pytest.mark.parametrize(("period", "remainder"), [(4, 2), (8, 6), (100, 0), (2000, 14)])
def test_only_a_multiple_that_was_left_out_changes_a_remainder(period, remainder):
    assert in_last_round(lambda hooks, seen: hooks.remainder(seen, period), [4, 8, 12, 14], 300) == remainder
