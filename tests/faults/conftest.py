import shutil

import pytest

from faults.scene import Scene
from linter.project import ROOT


@pytest.fixture
def scene(tmp_path):
    """With graph.json, which has one finding and needs no Python."""
    made = Scene(tmp_path)
    shutil.copy(ROOT / "fixtures/graphs/unused-parameter.json", made.folder / "graph.json")
    return made
