"""The survey's bookkeeping."""

import pytest
from survey import page
from survey.results import Cause, Result, Store, Verification

FAILING = Result(
    "hf:one",
    "fails",
    causes=[
        Cause("unused-parameter", ["pooler.weight", "pooler.bias"], "lib/models/one.py:7", "freeze them")
    ],
    verification=Verification("hf:one --set=depth=2", "fails", "confirmed"),
)


def test_a_result_is_kept_for_the_next_run(tmp_path):
    Store(tmp_path).save(FAILING)
    assert Store(tmp_path).load("hf:one") == FAILING
    assert Store(tmp_path).load("timm:one") is None


def test_only_skipped_models_leave_the_denominator(tmp_path):
    path = tmp_path / "survey.md"
    path.write_text(f"By hand.\n{page.MARKER}\nstale")
    others = [Result("hf:two", "error", "no inputs"), Result("hf:three", "skipped", "no training loss")]
    page.update(path, [FAILING, *others])
    text = path.read_text()
    assert text.startswith("By hand.") and "stale" not in text
    assert "1 of 2 surveyed models (50.0%)" in text
    assert "| `hf:one` ✓ | `pooler.*` (2) | `one.py:7` |" in text
    assert "| no inputs | `hf:two` |" in text


@pytest.mark.parametrize(
    ("parameters", "summary"),
    [
        (["mask_token"], "`mask_token`"),
        (["layers.11.fc.weight", "layers.11.fc.bias"], "`layers.11.fc.*` (2)"),
        ([f"layers.{n}.{part}.weight" for n in range(3) for part in "qkv"], "`layers.N.*` (9)"),
    ],
)
def test_many_names_become_a_pattern(parameters, summary):
    assert page.summarise(parameters) == summary
