import re
import shutil

import pytest

from linter.project import Project

DEEP = """\
import torch
from torch import nn


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)) for _ in range(80))
        self.blocks[:10].requires_grad_(False)
        self.extra = nn.Linear(4, 4)

    def forward(self, x):
        for number, block in enumerate(self.blocks):
            x = block(x.detach() if number == 30 else x)
        return self.extra(x) if torch.rand(()) < 0.5 else x


def job():
    return Deep(), torch.randn(2, 4)
"""


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("picture"))
    project.write("deep.py", DEEP)
    for name in ("model.html", "model.dot"):
        done = project.run("graph", "deep.py", "-o", name)
        assert done.returncode == 0, done.stderr
    return project


def test_blocks_fold_where_they_are_alike(deep):
    labels = re.findall(r'n\d+ \[label="(.*?)\\n(.*?)"', (deep.folder / "model.dot").read_text())
    assert labels[2:] == [
        ("{0..9}", "40 frozen"),
        ("{10..29}", "80 never"),
        ("{30..79}", "200 always"),
        ("extra", "2 sometimes"),
    ]


def test_the_page_stands_alone_and_each_mark_leads_to_a_finding(deep):
    page = (deep.folder / "model.html").read_text()
    marks = dict(re.findall(r"href='#(.*?)'>(.*?)<", page))
    assert sorted(marks.values()) == ["gradient can stop at deep.py:15", "gradient stops at deep.py:14"]
    assert all(f"id={target}>" in page for target in marks)
    assert not re.search(r"<script|src=|url\(|https?:", page)


def test_names_stay_text(broken):
    for name in ("model.html", "model.dot"):
        broken.run("graph", "graph.json", "-o", name)
    page = (broken.folder / "model.html").read_text()
    assert "&lt;img" in page
    assert "<img" not in page
    assert r"onerror=\"alert(1)\"" in (broken.folder / "model.dot").read_text()


def test_bad_requests_write_nothing(broken):
    assert ".html or .dot" in broken.run("graph", "graph.json", "-o", "model.png").stderr
    assert "no such file" in broken.run("graph", "missing.py").stderr
    assert not list(broken.folder.glob("model.*"))


@pytest.mark.browser
def test_graphviz_accepts_it(deep, broken):
    broken.run("graph", "graph.json", "-o", "model.dot")
    for project in (deep, broken):
        done = project.start("dot", "-Tsvg", "model.dot")
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.browser
def test_in_a_browser(deep):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        address = (deep.folder / "model.html").as_uri()
        page.goto(address)
        rows = page.locator(".row:visible")
        assert rows.count() == 6
        page.get_by_text("gradient stops at").click()
        assert "detached-parameter" in page.locator("pre:target").inner_text()
        page.get_by_text("{30..79}").click()
        assert rows.count() > 6
        assert requests == [address]
