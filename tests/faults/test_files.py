"""A graph, a baseline or a configuration that is damaged, or comes from a newer ddplint."""

import pytest

BASELINE = "ddplint-baseline.json"
GRAPH = '{"format": "ddplint-graph", "version": %s}'
CASES = {
    "graph cut short": ("graph.json", (GRAPH % 1)[:-3], "damaged"),
    "graph of zeros": ("graph.json", "\0" * 100, "damaged"),
    "newer graph": ("graph.json", GRAPH % 3, "format version 3, and this ddplint reads up to version 2"),
    "empty baseline": (BASELINE, "", "is no baseline"),
    "baseline in conflict": (
        BASELINE,
        '{\n<<<<<<< HEAD\n"version": 1',
        "is no baseline: parse error at line 2",
    ),
    "baseline without a list": (BASELINE, '{"version": 1, "findings": null}', "is no baseline"),
    "baseline with a bad entry": (BASELINE, '{"version": 1, "findings": [{"rule": 1}]}', "is no baseline"),
    "deep baseline": (BASELINE, '{"a": ' + "[" * 10**5 + "]" * 10**5 + ', "b": 1, "c": 1}', "is no baseline"),
    "newer baseline": (BASELINE, '{"version": 2, "accepted": {}}', "baseline of a newer ddplint"),
    "config cut short": ("pyproject.toml", '[tool.ddplint]\ntargets = ["gra', "pyproject.toml:2: "),
    "deep config": ("pyproject.toml", "[tool.ddplint]\nloss = " + "[" * 10**5, "pyproject.toml:2: "),
    "newer config": ("pyproject.toml", "[tool.ddplint]\nworld-size = 8", "for a newer ddplint"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("options", [(), ("--write-baseline",)])
def test_it_is_refused_and_kept(scene, case, options):
    name, text, cause = CASES[case]
    scene.write(name, text)
    assert cause in scene.refusal("check", "graph.json", *options)


def test_a_folder_in_place_of_a_file(scene):
    (scene.folder / "folder").mkdir()
    for option in ("--config", "--baseline"):
        assert "folder: Is a directory" in scene.refusal("check", "graph.json", option, "folder")
