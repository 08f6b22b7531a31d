"""The generator, the cache and the grades, without ddplint."""

import importlib.util
from dataclasses import replace
from types import SimpleNamespace

import pytest

from differential.scripts.bench import is_as_meant, real_outcome
from differential.scripts.compare import grade
from differential.scripts.generate import FAMILIES, generate
from differential.scripts.oracle import Outcome

CAUSE, STOP = 10, 20


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_uses_every_piece_and_half_its_scripts_are_healthy(name):
    family, scripts = FAMILIES[name], [generate(name, 0, index) for index in range(400)]
    for script in scripts:
        compile(script.source, script.name, "exec")
        assert bool(script.causes) == bool(script.fault)
        assert "cause" not in script.source
    assert scripts[7] == generate(name, 0, 7) != generate(name, 1, 7)
    assert 160 < sum(script.fault is None for script in scripts) < 240
    assert {script.nodes * script.per_node for script in scripts} == {2, 3, 4, 5}
    faults = {piece.name for piece in family.pieces + family.faulty_loaders if piece.can_fail}
    assert {script.fault for script in scripts} == {None, *faults}


@pytest.mark.parametrize("name", FAMILIES)
def test_real_ranks_bear_out_what_was_meant(name, oracle, tmp_path):
    if name == "zero" and not importlib.util.find_spec("deepspeed"):
        pytest.skip("DeepSpeed is not installed")
    short = [script for index in range(20) if (script := generate(name, 0, index)).steps < 30]
    for script in short[:4]:
        assert is_as_meant(script, real_outcome(oracle, tmp_path, script)), script.source


def test_an_answer_is_kept_for_the_same_script_and_launch(tmp_path):
    kinds = iter(["hang", "ok", "error"])
    oracle, script = SimpleNamespace(observe=lambda *_: Outcome(next(kinds))), generate("launch", 0, 0)
    asked = [script, replace(script, per_node=9), script, replace(script, source="pass")]
    assert [real_outcome(oracle, tmp_path, each).kind for each in asked] == ["hang", "ok", "hang", "error"]


def report(result, failures=(), lines=(), rule="divergent-collective"):
    places = [{"file": "train.py", "line": line} for line in lines]
    findings = (
        [{"rule": rule, "settings": ["default"], "location": places[0], "notes": places[1:]}] if lines else []
    )
    verdict = {"result": result, "failures": list(failures), "limits": []}
    code = 2 if result == "unknown" else int(bool(findings))
    return code, {"setting": "default", "verdicts": {"default": verdict}, "findings": findings}


@pytest.mark.parametrize(
    ("kind", "said", "expected"),
    [
        ("ok", report("ok"), "right"),
        ("ok", report("may_fail", ["hang"], [CAUSE]), "false alarm"),
        ("ok", report("ok", [], [CAUSE]), "false alarm"),
        ("ok", report("unknown"), "unknown"),
        ("ok", (2, {"error": "no wrapper"}), "no answer"),
        ("hang", report("ok"), "called clean"),
        ("hang", report("fails", ["hang"], [STOP, CAUSE]), "right"),
        ("hang", report("fails", ["collective_mismatch", "hang"], [STOP, CAUSE]), "wrong kind"),
        ("hang", report("may_fail", ["collective_mismatch", "hang"], [STOP, CAUSE]), "right"),
        ("hang", report("fails", ["hang"], [STOP]), "wrong line"),
        ("hang", report("fails", ["hang"], [CAUSE]), "wrong line"),
        ("hang", report("fails", ["hang"], [STOP, 1, 2, 3, CAUSE]), "wrong line"),
        ("parted_replicas", report("fails", ["silent_divergence"], [CAUSE]), "right"),
        ("same_order", report("ok", [], [CAUSE], "repeated-shuffle"), "right"),
        ("same_order", report("ok", [], [CAUSE], "lost-samples"), "wrong kind"),
    ],
)
def test_grades(kind, said, expected):
    assert grade(Outcome(kind, lines=[STOP]), {CAUSE}, *said).name == expected
