import pytest

from linter.project import MODEL, Project, job

AWKWARD_NAME = '<img src=x onerror="alert(1)">%0A\n::error::\x1b[2J[a](b){0}'
"""Markup, a workflow command, a terminal escape, a SARIF link and a placeholder."""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def captured(tmp_path_factory):
    """The graph of a job with two unused layers, and the folder that its paths name."""
    project = Project(tmp_path_factory.mktemp("captured"))
    spare = "            self.spare = nn.Linear(4, 4)\n"
    awkward = f'            é = "层名"; self.add_module({AWKWARD_NAME!r}, nn.Linear(4, 4, bias=False))\n'
    project.write("net.py", MODEL.replace(spare, spare + awkward))
    project.write("job.py", job("True"))
    done = project.run("check", "job.py", "--save-graph", "graph.json")
    assert done.returncode == 1, done.stdout + done.stderr
    return project.folder


@pytest.fixture
def broken(project, captured):
    """A project whose graph.json has two findings in net.py, and needs no Python to check."""
    for name in ("net.py", "job.py", "graph.json"):
        project.write(name, (captured / name).read_text().replace(str(captured), str(project.folder)))
    return project
