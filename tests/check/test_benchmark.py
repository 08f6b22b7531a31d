"""The benchmark's machinery. Its figures are not tested."""

import sys

import pytest
from bench import graphs, measure

from check.running import check, results


def test_a_command_that_gave_up_is_not_timed():
    with pytest.raises(SystemExit, match="ended with 2:\ngave up"):
        measure.run(["sh", "-c", "echo gave up; exit 2"], (0, 1))


def test_memory_is_the_commands_own():
    small, large = (
        measure.run([sys.executable, "-c", f"b'x' * {size}"], (0,)).largest_megabytes
        for size in (1, 200 << 20)
    )
    assert 190 < large - small < 210


def test_the_deep_graph_has_its_one_unused_parameter(tmp_path):
    graphs.write_deep_graph(tmp_path / "deep.json", 1000)
    report = check([tmp_path / "deep.json"])["deep"]
    assert results(report) == ["fails", "ok", "ok"]
    assert report["findings"][0]["parameters"] == ["layers.20.weight"]
