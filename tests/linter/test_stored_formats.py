"""What an earlier release read or wrote. Fields may be added, and never removed or changed."""

import json
import shutil

import pytest

from linter.project import ROOT

RELEASES = sorted(path.name for path in (ROOT / "fixtures/formats").iterdir() if path.is_dir())
PROSE = ("message", "help", "error", "description", "title")


def losses(old, new, prose=(), path=""):
    """Where `new` lacks or alters something of `old`. Text under the keys in `prose` may be reworded."""
    key = path.rpartition("/")[2]
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            loss for name in old for loss in losses(old[name], new.get(name, ...), prose, f"{path}/{name}")
        ]
    if isinstance(old, list) and isinstance(new, list) and key in ("enum", "required"):  # Of a schema.
        return [f"{path}/{item}" for item in old if item not in new]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return losses(dict(enumerate(old)), dict(enumerate(new)), prose, path)
    is_reworded = key in prose and isinstance(old, str) and isinstance(new, str)
    return [] if old == new or is_reworded else [f"{path}: {old!r} became {new!r}"]


@pytest.fixture(params=RELEASES)
def sample(request, project):
    """Reads one of the release's files, which are now the project's."""
    shutil.copytree(ROOT / "fixtures/formats" / request.param, project.folder, dirs_exist_ok=True)
    return lambda name: json.loads((project.folder / name).read_text())


def test_the_comparison_allows_only_additions():
    old = {"a": [{"b": 1, "message": "x"}], "enum": ["p"]}
    assert not losses(old, {"a": [{"b": 1, "message": "y", "c": 2}], "enum": ["q", "p"]}, PROSE)
    assert len(losses(old, {"a": [{"b": "1"}], "enum": ["q"]}, PROSE)) == 3


def test_every_field_of_a_graph_is_still_read(project, sample):
    project.run("check", "every_field.json", "--save-graph", "again.json")
    assert sample("again.json")["version"] == 2
    assert not losses(sample("every_field.json") | {"version": 2}, sample("again.json"))


def test_a_configuration_and_its_baseline_give_the_same_report(project, sample):
    done = project.run("check", "--config", "config.toml", "--output-format", "json")
    assert not losses(sample("report.json"), json.loads(done.stdout or "{}"), PROSE), done.stderr


def test_a_baseline_is_written_as_before(project, sample):
    project.run("check", "unused.json", "barrier.json", "--baseline", "again.json", "--write-baseline")
    assert not losses(sample("baseline.json"), sample("again.json"))


def test_the_schema_keeps_every_field(sample):
    present = json.loads((ROOT / "schema/report.schema.json").read_text())
    assert not losses(sample("report.schema.json"), present, PROSE)
