"""The choice of ticks, with made-up programs in place of ranks."""

import subprocess
import sys

from ddplint.explore.protocol import Progress
from ddplint.explore.schedule import Caution, Schedule
from ddplint.observe.sites import Frame

SITE = Frame("train.py", 1)


def ticks_run(operations, horizon, thresholds=lambda tick: (), caution=None, fails_at=None):
    schedule, ticks = Schedule(True, 2, caution or Caution()), []
    while (tick := schedule.tick + 1) != fails_at:
        ticks.append(tick)
        schedule.spend(operations)
        ahead = {each - tick for each in thresholds(tick) if each > tick}
        progress = Progress({SITE: ahead}, has_schedule=True, horizon=horizon)
        if tick == horizon or schedule.end_tick([progress]) is None:
            break
    return ticks, schedule


def test_the_explorer_imports_no_torch():
    check = "import sys, ddplint.explore.scheduler; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_cheap_steps_are_all_run():
    assert ticks_run(20, 900)[0] == list(range(1, 901))


def test_costly_steps_are_run_only_at_thresholds_and_at_the_end():
    ticks, _ = ticks_run(50_000, 10**6, lambda tick: [5_000])
    assert {5_001, 5_002, 10**6} <= set(ticks)
    assert len(ticks) < 10


def test_a_threshold_that_keeps_moving_on_does_not_use_up_the_limit():
    ticks, schedule = ticks_run(100, 10**6, lambda tick: [(tick // 63 + 1) * 63])
    assert schedule.gap is None
    assert ticks[-1] == 10**6


def test_too_many_thresholds_are_a_gap():
    _, schedule = ticks_run(50_000, 10**6, lambda tick: range(100, 10**5, 100))
    assert (schedule.gap.kind, schedule.gap.stack.site) == ("budget", SITE)


def test_the_search_goes_on_past_a_jump_that_raised():
    def thresholds(tick):
        return [5_000, 9_000]

    _, schedule = ticks_run(50_000, 10**4, thresholds, fails_at=5_001)
    ticks, _ = ticks_run(50_000, 10**4, thresholds, schedule.after_error(), fails_at=5_001)
    assert {9_001, 10**4} <= set(ticks)
