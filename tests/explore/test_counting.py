"""What counts as an epoch, and which numbers a jump moves."""

import sys
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader

from ddplint.explore.graph_writer import _role_tests
from ddplint.explore.one_pass import Pass
from ddplint.explore.protocol import LoaderFacts, Progress, Record, ShortEpoch
from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import Frame, Stack
from ddplint.patches import registry
from ddplint.programs.counters import Counters
from ddplint.programs.epochs import Epoch
from ddplint.programs.loaders import Loaders
from ddplint.programs.loops import Loops
from ddplint.programs.members import members_of

NAME = ("train.py", 1, "Rows")


def make_loaders(is_training):
    observer = SimpleNamespace(variation=Variation(print), operations=0, collectives=0)
    observer.discount, observer.note = lambda operations, samples: None, lambda gap: None
    return Loaders(SimpleNamespace(observer=observer, is_training=is_training, forward_depth=0))


def test_an_epoch_counts_though_its_batches_were_all_fetched_ahead():
    loaders = make_loaders(is_training=True)
    loaders.shortening = {NAME: ShortEpoch(100, 1, ())}
    for number in range(3):
        epoch = Epoch(loaders, NAME, 100, iter(range(100)), "loader")
        for _ in list(epoch):
            loaders.note_backward()
            loaders.end_step(has_jumped=False)
        assert loaders.epoch == number


def test_a_subclass_that_never_calls_the_constructor_is_cut_short_too(monkeypatch):
    class Resumable(DataLoader):
        def __init__(self, rows):
            self.dataset = self.batch_sampler = rows
            self._dataset_kind = 0

        def __iter__(self):
            return iter(self.dataset)

    loaders = make_loaders(is_training=True)
    loaders.shortening = {NAME: ShortEpoch(100, 1, ())}
    monkeypatch.setattr(registry, "ROWS", [])
    loaders.install()
    try:
        loader = Resumable(range(100))
        assert len(loader) == sum(1 for _ in loader) == 2
    finally:
        registry.undo()


def test_an_evaluation_before_the_first_backward_is_cut_short_once_there_is_an_optimizer():
    loaders = make_loaders(is_training=False)

    @torch.no_grad()
    def evaluate():
        rounds = 0
        for _ in Loops(loaders).enter(range(200)):
            loaders.observer.operations += 1_000
            rounds += 1
        return rounds

    assert evaluate() == 200
    loaders.has_optimizer = True
    assert evaluate() == 3


def test_a_jump_leaves_a_number_that_is_worked_out_anew():
    state = {"epoch": 0, "depth": 1}
    counters = Counters([state], Variation(print), by_epochs=True)
    for _ in range(2):
        counters.begin_step(0)
        state["epoch"] += 1
        state["depth"] = min(int(state["epoch"]) + 1, 4)
        counters.end_step(Progress())
    counters.begin_step(50)
    assert state == {"epoch": 52, "depth": 3}


def test_a_jump_leaves_a_number_that_has_changed_only_once():
    state = {"step": 0, "depth": 4}
    counters = Counters([state], Variation(print))
    for depth in (4, 4, 3):
        counters.begin_step(0)
        state.update(step=state["step"] + 1, depth=depth)
        counters.end_step(Progress())
    counters.begin_step(3)
    assert state == {"step": 6, "depth": 3}


def test_a_counter_of_epochs_is_known_though_one_step_spans_two():
    state, progress = {"epoch": 0}, Progress()
    counters = Counters([state], Variation(print), by_epochs=True)
    for ticks in (1, 2):
        counters.begin_step(0)
        assert state["epoch"] < 100
        state["epoch"] += ticks
        counters.end_step(progress, ticks)
    assert list(progress.thresholds.values()) == [{97}]


def test_of_a_librarys_variables_only_the_epoch_can_jump():
    source = "def fit(self, epoch, batch):\n    return [name for name, *_ in members_of(sys._getframe())]"
    scope = {"members_of": members_of, "sys": sys}
    exec(compile(source, "/venv/site-packages/trainer.py", "exec"), scope)
    assert scope["fit"](None, 0, 0) == ["self", "epoch"]


def test_a_librarys_test_of_the_rank_is_known_by_its_text(tmp_path):
    (file := tmp_path / "site-packages" / "trainer.py").parent.mkdir()
    file.write_text("if RANK == 0:\n    pass\nif loss > 1:\n    pass\n")
    branches = [{"site": Stack((Frame(str(file), line),)), "taken": 1, "not_taken": 0} for line in (1, 3)]
    (choice,) = _role_tests(branches)
    assert (choice["site"].site.line, choice["source"], choice["outcome"]) == (1, "rank", "true")


@pytest.mark.parametrize(("is_pulled", "has_ended"), [(True, True), (True, False), (False, True)])
def test_an_endless_sampler_has_no_epochs_to_shorten(is_pulled, has_ended):
    gaps = []
    facts = LoaderFacts(None, batches_per_step=1, is_pulled=is_pulled, is_uncounted=True)
    done = SimpleNamespace(
        last=SimpleNamespace(records=[Record(progress=Progress(loaders={NAME: facts}))]),
        schedule=SimpleNamespace(has_jumped=True),
        writer=SimpleNamespace(note=gaps.append),
        has_ended=has_ended,
    )
    assert bool(Pass.shortening(done)) != (is_pulled and has_ended)
    assert bool(gaps) != has_ended


def test_a_loop_that_has_ended_holds_no_counter():
    loops = Loops(make_loaders(is_training=True))
    loop = loops.enter(enumerate([1, 2]))
    for _ in loop:
        assert 0 in loops.scopes()
    assert 0 not in loops.scopes()


@pytest.mark.parametrize(("epoch", "kind"), [(0, "budget"), (1, "not_reached")])
def test_leaving_the_first_epoch_before_its_end_gives_no_verdict(epoch, kind):
    step = SimpleNamespace(
        records=[Record(progress=Progress(epoch=epoch, loaders={NAME: LoaderFacts(None)}))]
    )
    current = SimpleNamespace(writer=SimpleNamespace(coverage={"ended": False}))
    assert Pass._leave_epoch(current, step, 17).kind == kind
