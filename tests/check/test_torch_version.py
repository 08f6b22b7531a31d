import json

import pytest

from check.running import FIXTURES, check


@pytest.mark.parametrize(("version", "noted"), [("2.6.0+cu124", False), ("", False), ("3.0.0a0+git", True)])
def test_a_torch_beyond_the_tested_range_is_noted(version, noted, tmp_path):
    graph = json.loads((FIXTURES / "graphs/unused-parameter.json").read_text())
    (tmp_path / "graph.json").write_text(json.dumps(graph | {"torch_version": version}))
    caveats = check([tmp_path / "graph.json"])["graph"]["caveats"]
    assert any("is newer than" in caveat["message"] for caveat in caveats) == noted
