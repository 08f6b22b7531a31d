"""The oracle, the comparison and the shrinker, without ddplint."""

from pathlib import Path

import pytest

from differential.compare import disagreements
from differential.generate import generate
from differential.job import Block, Job, source_of, walk
from differential.real_ddp import SETTINGS, Observation
from differential.shrink import shrink

FIXTURES = Path(__file__).parents[2] / "fixtures" / "torchscript" / "limits"
LAYER = Block("layer", 0, 0)
UNFINISHED, TWICE, SILENT = "unfinished_reduction", "marked_twice", "silent_divergence"


def observe(ddp, folder, source):
    (folder / "job.py").write_text(source)
    return ddp.observe(folder / "job.py", seeds=1, steps=4)


# The failures come first, so that the last rows also show that the ranks recover from them.
@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (Job((LAYER,), loop="logged_on_rank_zero"), ["collective_mismatch"] * 3),
        (Job((LAYER,), loop="bypass"), [SILENT] * 3),
        (Job((LAYER,), loop="accumulate"), ["ok", "ok", "internal_assert"]),
        (Job((LAYER,), output="opaque"), ["ok", TWICE, SILENT]),
        (Job((Block("layer", 2, 1), LAYER, Block("reentrant", 1, 0, None, (LAYER,)))), [TWICE, TWICE, "ok"]),
        (Job((Block("detach", 0, 0),), scripted=True), [UNFINISHED, "ok", "ok"]),
        (Job((LAYER,), loop="logged_loss"), ["ok"] * 3),
    ],
)
def test_oracle_outcomes(ddp, tmp_path, job, expected):
    seen = observe(ddp, tmp_path, source_of(job))
    assert list(seen.outcomes.values()) == [[outcome] for outcome in expected]


def test_oracle_sees_a_rank_left_waiting(ddp, tmp_path):
    source = source_of(Job((LAYER,), loop="skip_on_data"))
    seen = observe(ddp, tmp_path, source.replace("batch.sum() > 0", "torch.distributed.get_rank() == 0"))
    assert seen.outcomes["default"] == ["hang"]


def test_oracle_sees_ranks_agree_on_a_wrong_gradient(ddp, tmp_path):
    scale = "(1 if hasattr(ddp, 'reducer') else 2) * "
    seen = observe(
        ddp, tmp_path, source_of(Job((LAYER,))).replace("return loss_of", f"return {scale}loss_of")
    )
    assert seen.outcomes["default"] == ["wrong_gradient"]


def test_oracle_starts_each_run_of_a_scripted_job_unoptimised(ddp, tmp_path):
    seen = observe(ddp, tmp_path, (FIXTURES / "cut_inside_optimised_graph.py").read_text())
    assert list(seen.outcomes.values()) == [[UNFINISHED], ["ok"], ["graph_changed"]]


def test_oracle_lists_parameters(ddp, tmp_path):
    job = Job((Block("branch", 1, 0, "rank", (LAYER,)), Block("dtype_only", 2, 0)))
    seen = observe(ddp, tmp_path, source_of(job))
    assert seen.never == ["own2"]
    assert seen.sometimes == ["layer0.weight", "layer0.bias"]
    assert seen.indices["layer0.weight"] == 1


def test_generator_is_seeded():
    assert generate(3, 7) == generate(3, 7)
    assert len({source_of(generate(3, index)) for index in range(50)}) > 45


@pytest.mark.parametrize(
    ("outcome", "never", "result", "gradient", "index", "expected"),
    [
        (UNFINISHED, ["p"], "fails", "never", 0, set()),
        (UNFINISHED, ["p"], "ok", "never", 0, {"miss"}),
        (UNFINISHED, ["p"], "unknown", "never", 0, {"unknown"}),
        (UNFINISHED, ["p"], "fails", "sometimes", 0, {"parameters"}),
        (UNFINISHED, ["p"], "fails", "never", 1, {"parameters"}),
        (TWICE, ["p"], "fails", "never", 0, {"wrong kind"}),
        ("ok", [], "may_fail", "always", 0, {"false alarm"}),
        ("ok", [], "ok", "never", 0, {"parameters"}),
    ],
)
def test_comparison(outcome, never, result, gradient, index, expected):
    seen = Observation({setting: [outcome] for setting in SETTINGS}, never, [], {"p": 0}, None)
    failures = [] if result == "ok" else [UNFINISHED]
    report = {
        "verdicts": {setting: {"result": result, "failures": failures} for setting in SETTINGS},
        "parameters": [{"name": "p", "index": index, "gradient": gradient}],
        "findings": [],
    }
    assert {each.kind for each in disagreements(seen, report)} == expected


@pytest.mark.parametrize(
    ("static", "expected"), [("collective_mismatch", set()), ("graph_changed", {"parameters"})]
)
def test_a_run_that_a_collective_cut_short_does_not_prove_never(static, expected):
    outcomes = dict(zip(SETTINGS, (["unfinished_reduction"], ["marked_twice"], [static]), strict=True))
    report = {
        "verdicts": {setting: {"result": "fails", "failures": outcomes[setting]} for setting in SETTINGS},
        "parameters": [{"name": "p", "index": 0, "gradient": "sometimes"}],
        "findings": [],
    }
    seen = Observation(outcomes, ["p"], [], {"p": 0}, None)
    assert {each.kind for each in disagreements(seen, report)} == expected


def test_nothing_that_ddplint_says_changes_the_oracles_answer():
    seen = Observation({setting: [UNFINISHED] for setting in SETTINGS}, [], ["p"], {"p": 0}, None)
    verdict = {
        "result": "fails",
        "failures": [UNFINISHED],
        "limits": [{"message": "TorchScript's optimiser"}],
    }
    report = {
        "verdicts": dict.fromkeys(SETTINGS, verdict),
        "parameters": [{"name": "p", "index": 0, "gradient": "never"}],
        "findings": [],
    }
    assert [each.detail for each in disagreements(seen, report)] == ["p is never, really sometimes"]


def test_shrinker_keeps_only_what_matters():
    detach = Block("detach", 3, 1)
    nest = Block("reentrant", 1, 0, None, (Block("branch", 2, 0, "data", (LAYER, detach)),))

    def first_with_detach(jobs):
        return next((job for job in jobs if detach in walk(job.blocks)), None)

    assert shrink(Job((LAYER, nest), "dict", False, "accumulate"), first_with_detach) == Job((detach,))
