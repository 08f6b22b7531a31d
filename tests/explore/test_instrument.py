"""The hooks change nothing that a script can see."""

import builtins
import dis

import pytest

from ddplint.programs import count_syntax, instrument

SOURCE = b"""
def main(rank):
    seen = []
    for step in range(
        5
    ):
        if step % 2 == 0 and rank not in (3, 4):
            seen.append("%d" % step)
        elif rank - 1 < step in {1: 0}:
            seen.append(step % 3.0)
    else:
        seen.append([x for x in "ab" if x in "bc"])
    return seen
"""


@pytest.fixture(autouse=True)
def hooks(monkeypatch):
    monkeypatch.setattr(builtins, "__ddplint__", instrument.Hooks(), raising=False)


@pytest.mark.parametrize("rank", [0, 3])
def test_results_and_lines_stay_the_same(rank):
    plain, hooked = {}, {}
    exec(compile(SOURCE, "train.py", "exec"), plain)
    exec(instrument.compile_with_hooks(SOURCE, "train.py"), hooked)
    assert hooked["main"](rank) == plain["main"](rank)
    assert "__ddplint__" in hooked["main"].__code__.co_names
    lines = [{line for *_, line in each["main"].__code__.co_lines()} for each in (plain, hooked)]
    assert lines[0] == lines[1]


@pytest.mark.parametrize(
    ("statement", "test", "hooked"),
    [
        ("n += 1", "n > 5", 1),
        ("it.n = it.n + 1", "2 * it.n >= limit", 1),
        ("totals['n'] += 1", "totals['n'] == 5", 1),
        ("rows.append(1)", "len(rows) < limit", 1),
        ("n = len(rows)", "n <= limit", 0),
        ("n += 1", "n == 'five'", 0),
        ("for x in rows:", "    len(meter.values) > meter.count", 2),
        ("for x in rows:", "    len(results) > meter.total() > totals['n']", 3),
        ("for x in rows:", "    len(x) > x.item() > x['n']", 0),
        ("for x in rows:", "    n = 2 * meter.count; n > 5", 1),
        ("for x in rows:", "    n = x.length; n = n; n > 5", 0),
        ("meter.add(1)", "meter.count > 5", 0),
    ],
)
def test_only_a_comparison_of_what_may_grow_is_hooked(statement, test, hooked):
    code = instrument.compile_with_hooks(f"{statement}\n{test}".encode(), "train.py")
    assert sum(each.argval == "compared" for each in dis.get_instructions(code)) == hooked


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b"self.n += 1; self.n > 5", True),
        (b"self.rows.append(1); 5 <= len(self.rows)", True),
        (b"self.n += 1; self.limit > 5", False),
    ],
)
def test_a_file_that_tests_a_count_of_its_own_is_known(source, expected):
    assert count_syntax.tests_own_count(source) == expected
