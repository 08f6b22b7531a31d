"""Which draws get trials of their own, and which samples are really loaded."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from ddplint.explore.alternatives import Alternatives, Tried
from ddplint.explore.protocol import Draw, Record
from ddplint.explore.steering import Steering
from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import Frame, Stack
from ddplint.observe.values import taint
from ddplint.programs import batches


@pytest.fixture
def variation():
    made = Variation(lambda: None)
    made.in_step = True
    return made


def test_a_made_up_number_reveals_no_draw_but_a_test_of_it_does(variation):
    draw, _ = variation.draw(1, int)
    bits = variation.bit(draw) | taint.INVENTED
    variation.escape(bits, dtype=torch.float32)
    assert not draw.escapes
    variation.truth(bits, True)
    assert draw.escapes


@pytest.mark.parametrize(("calls", "forwards", "is_steered"), [(1, 0, True), (32, 0, False), (32, 1, True)])
def test_only_an_augmentation_is_left_alone(variation, calls, forwards, is_steered):
    with variation.making_batch():
        variation.forwards += forwards
        for _ in range(calls):
            draw, _ = variation.draw(1, int)
            draw.escapes += 1
    assert bool(draw.escapes) == is_steered


@pytest.mark.parametrize(("blended", "changes_path", "alone"), [(1, False, 0), (1, True, 20), (0, False, 20)])
def test_blended_draws_share_their_trials_until_one_changes_a_path(blended, changes_path, alone):
    def records(line):
        sites = [Frame("augment.py", number) for number in range(10)]
        draws = {site: Draw(Stack((site,)), 0, size=64, escapes=1, blended_escapes=blended) for site in sites}
        arcs = {"augment.py": Counter([(0, line)])}
        return [Record(execution={"nodes": [], "events": []}, draws=draws, arcs=arcs)]

    steering, sizes = Steering(records(1)), []
    for trial in steering:
        steering.note(trial, records(1 + changes_path))
        sizes.append(len(trial.steers))
    assert sizes.count(10) == 2 * blended
    assert sizes.count(1) == alone


@pytest.mark.parametrize(("cost", "distinct"), [(1, 64), (40, 11), (5_000, 4)])
def test_costly_samples_stand_for_the_rest_of_their_batch(cost, distinct):
    observer = SimpleNamespace(operations=0)

    class Images:
        def __getitem__(self, index):
            observer.operations += cost
            return {"image": torch.tensor(index)}

    samples, is_costly = batches.load_samples(Images(), range(64), observer, is_costly=False)
    assert is_costly == (cost > 1)
    assert len({int(sample["image"]) for sample in samples}) == distinct
    assert len({id(sample["image"]) for sample in samples}) == 64


@pytest.mark.parametrize(
    ("operations", "dtype", "is_resampled"),
    [(100, torch.float32, True), (5_000, torch.float32, False), (5_000, torch.int64, True)],
)
def test_a_costly_step_is_not_resampled_for_a_logged_number(variation, operations, dtype, is_resampled):
    variation.escape(taint.DATA, dtype=dtype)
    record = Record(execution={"events": []}, decisions=variation.decisions, operations=operations)
    alternatives = Alternatives(None, SimpleNamespace(front_end="script"), Tried())
    assert alternatives.is_new_kind([record]) == is_resampled
