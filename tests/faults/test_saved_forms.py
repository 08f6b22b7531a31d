"""A job, a configuration, a baseline and a log, as editors and other systems save them."""

import json

import pytest

from faults.scene import SPARE, Scene
from linter.project import ROOT, rules

FORMS = {
    "plain": str.encode,
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
}
JOB = """# ddplint: ignore[no-such-rule]
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Linear(2, 2)
        self.tête = torch.nn.Linear(2, 2, bias=False)
        self.kept = torch.nn.Linear(2, 2)  # ddplint: ignore[unused-parameter]
    def forward(self, x, é=None):
        if "°" and é is not None:
            x = self.tête(x)
        return self.body(x)
def job():
    return Net(), torch.ones(2)
"""
JOBS = {f"{name}/job.py": form(JOB) for name, form in FORMS.items()} | {
    "CR/job.py": JOB.replace("\n", "\r").encode(),
    "Latin-1/job.py": JOB.replace("import torch", "# coding: latin-1\nimport torch").encode("latin-1"),
    "my модели (2)/模型 v1.2.py": JOB.replace("tête", "头").encode(),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    scene = Scene(tmp_path_factory.mktemp("forms"))
    for name, source in JOBS.items():
        scene.write(name, "").write_bytes(source)
    return dict(zip(JOBS, scene.reports(*JOBS, LC_ALL="C"), strict=True))


@pytest.mark.parametrize("name", JOBS, ids=ascii)
def test_a_job(reports, name):
    report = reports[name]
    assert "error" not in report, report["error"]
    assert (rules(report), rules(report, "ignored")) == (
        ["unused-parameter", "stale-ignore"],
        ["unused-parameter"],
    )
    finding, stale = report["findings"][:2]
    assert finding["parameters"] == ["头.weight" if "模型" in name else "tête.weight"]
    assert finding["location"]["line"] == 10 + name.startswith("Latin-1")
    assert (stale["location"]["line"], stale["location"]["column"]) == (1, 1)


@pytest.mark.parametrize("form", FORMS)
def test_a_configuration_and_its_baseline(scene, form):
    graph = (scene.folder / "graph.json").read_text()
    scene.write("мои graphs/模型.json", graph.replace('"token"', '"标记 é"'))
    config = '[tool.ddplint]\ntargets = [\n    "мои graphs/模型.json",\n]\nselect = ["*:标记 *"]\n'
    (scene.folder / "pyproject.toml").write_bytes(FORMS[form](config))
    assert scene.reports()[0]["findings"][0]["parameters"] == ["标记 é"]
    scene.run("check", "--write-baseline")
    baseline = scene.folder / "ddplint-baseline.json"
    baseline.write_bytes(FORMS[form](baseline.read_text()))
    assert scene.run("check").returncode == 0


@pytest.mark.parametrize(("encoding", "cause"), [("latin-1", "utf-8"), ("utf-16", "saved as UTF-16")])
def test_a_configuration_that_is_not_utf8_is_refused_and_never_skipped(scene, encoding, cause):
    (scene.folder / "pyproject.toml").write_text("# café\n[tool.ddplint]\nstatic-graph = true\n", encoding)
    assert cause in scene.refusal("check", "graph.json")


def test_init_finds_a_marked_job_and_keeps_the_line_ends(scene):
    (scene.folder / "job.py").write_text(SPARE.replace("import torch\n", ""), "utf-8-sig")
    config = scene.folder / "pyproject.toml"
    config.write_bytes(b'[project]\r\nname = "mine"\r\n')
    assert scene.run("init").returncode == 0
    assert b'\r\n    "job.py",\r\n' in config.read_bytes()
    assert b"\n" not in config.read_bytes().replace(b"\r\n", b"")


@pytest.mark.parametrize("form", [*FORMS, "latin-1", "utf-16"])
def test_a_log(scene, form):
    def explained(log):
        scene.write("мои logs/job 1.log", "").write_bytes(log)
        return json.loads(scene.run("explain", "мои logs/job 1.log", "--output-format", "json").stdout)

    text = "café\n" + (ROOT / "fixtures/logs/gloo/unfinished_with_names.log").read_text()
    expected = explained(text.encode())
    assert expected["failure"] == "unfinished_reduction"
    assert explained(FORMS[form](text) if form in FORMS else text.encode(form)) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_keeps_names_in_other_scripts(scene, encoding):
    text = (ROOT / "fixtures/logs/gloo/unfinished_with_names.log").read_text()
    (scene.folder / "job.log").write_text(text.replace(".weight", ".头é.weight") + "\U0001f525", encoding)
    assert ".头é.weight" in scene.run("explain", "job.log", "--output-format", "json").stdout
