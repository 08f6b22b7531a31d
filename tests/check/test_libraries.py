"""The five founding failures on the libraries that they were reported in."""

import pytest

from check.running import FIXTURES, check, results, shown_lines, source_line


@pytest.fixture(scope="module")
def reports():
    return check(sorted(FIXTURES.glob("libraries/*.py")))


def errors(report):
    return [f for f in report["findings"] if f["severity"] == "error" and "default" in f["settings"]]


def indices(report, finding):
    return [p["index"] for p in report["parameters"] if p["name"] in finding["parameters"]]


def test_locked_image_tower_is_one_finding_and_static_graph_hides_it(reports):
    report = reports["open_clip_locked_image_tower"]
    (finding,) = errors(report)
    assert finding["rule"] == "checkpoint-without-grad-input"
    assert indices(report, finding) == list(range(4, 52))
    assert results(report) == ["fails", "fails", "ok"]
    (warning,) = (f for f in report["findings"] if f["rule"] == "untrained-parameter")
    assert (warning["settings"], warning["parameters"]) == (["static_graph"], finding["parameters"])


def test_hydra_policy_names_the_copies(reports):
    report = reports["gpt2_hydra_policy"]
    (finding,) = errors(report)
    assert indices(report, finding) == [31, 32, 33]
    assert "copy.deepcopy(norm)" in source_line(finding["location"])


def test_mask_token_shows_the_guard_inside_transformers(reports):
    (finding,) = errors(reports["dinov2_mask_token"])
    assert finding["parameters"] == ["encoder.embeddings.mask_token"]
    assert "transformers" in finding["location"]["file"]
    assert source_line(finding["location"]).startswith("if bool_masked_pos is not None")


def test_layerdrop_shows_each_draw_and_its_odds(reports):
    report = reports["m2m100_layerdrop"]
    assert results(report) == ["may_fail", "ok", "may_fail"]
    assert len(errors(report)) == 2  # The encoder and the decoder.
    for finding in errors(report):
        assert "about 1 step in 4" in finding["location"]["message"]
        assert any("< self.layerdrop" in line for line in shown_lines(finding))
        assert any("torch.rand" in line for line in shown_lines(finding))


def test_detector_shows_the_freeze_in_train(reports):
    (finding,) = errors(reports["fcos_frozen_after_wrap"])
    assert finding["rule"] == "frozen-after-wrap"
    assert len(finding["parameters"]) == 40
    assert "requires_grad_(False)" in source_line(finding["location"])
