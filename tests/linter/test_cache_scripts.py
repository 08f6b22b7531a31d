"""`run` is answered from the cache only if a fresh run would give the same answer."""

import json
import os
import random
import sys

import pytest

from ddplint.host.dependencies.unrepeatable import use_in
from linter.project import MODEL
from linter.test_cache_edits import PATHS, QUESTIONS, edit_at_random, link, populate

ANSWERING = """\
answer=$( ({question}) 2>&1 | cksum | tr -d ' ')
echo '{{"format": "ddplint-graph", "version": 1, "starts": [[0, 0]], "steps": [{{"execution": 0}}],
 "parameters": [{{"name": "'$answer'"}}], "wrappers": [{{"parameters": [0]}}],
 "executions": [{{"nodes": [0]}}]}}' | tr -d '\\n' > "$DDPLINT_SANDBOX/result.json"
"""
"""Leaves a graph as a script's explorer would, without the seconds that importing torch takes."""
IN_SHELL = (
    "cat {}", "ls -lL {}", "cp -r {} copy; cat copy copy/*", "mv {} moved; ls moved; cat moved",
    "echo more >> {0}; cat {0}", "rmdir {}", "touch own; cat {}", "cd {}; pwd -P; echo *", "{}",
)  # fmt: skip
SCRIPT = """\
import os, time, torch, yaml
from net import Net
began = time.time()
torch.distributed.init_process_group("gloo")
settings = yaml.safe_load(open(os.path.realpath("configs/active")))
model = torch.nn.parallel.DistributedDataParallel(Net(settings["spare"]))
for step in range(3):
    model(torch.ones(4)).sum().backward()
print(time.time() - began)
"""


def run(project, *arguments, **variables):
    """Whether the cache answered, and the report."""
    done = project.run("run", "-v", "--output-format", "json", *arguments, **variables)
    report = json.loads(done.stdout)["targets"][0]
    assert "error" not in report, report["error"]
    return "answered from the cache" in done.stderr, report


@pytest.mark.slow
def test_random_edits_leave_the_cache_equal_to_a_fresh_run(project):
    chance = random.Random(int(os.environ.get("CACHE_TEST_SEED", "1")))
    populate(project.folder / "data")
    python = f'{sys.executable} -IS -c "import os; from pathlib import Path; print(%s)"'
    questions = [*IN_SHELL, *(python % question for question in QUESTIONS)]
    commands = []
    for index, question in enumerate(questions):
        text = ANSWERING.format(question=question.format("data/" + chance.choice(PATHS)))
        commands.append(("--", "sh", project.write(f"asks/{index}.sh", text)))
    answers, kept, changed = [run(project, *command)[1] for command in commands], 0, 0
    for _ in range(3):
        for path in chance.sample(PATHS, 2):
            edit_at_random(project, path, chance.choice)
        for index, command in enumerate(commands):
            is_hit, report = run(project, *command)
            if is_hit:
                assert report == run(project, "--no-cache", *command)[1], questions[index]
            kept, changed, answers[index] = kept + is_hit, changed + (report != answers[index]), report
    assert kept and changed, "the edits must spare some answers and change others"


def test_a_note_and_a_new_commit_cost_nothing_and_a_setting_counts(project):
    project.write("net.py", MODEL)
    project.write("train.py", SCRIPT)
    project.write("configs/lean.yaml", "spare: false")
    project.write("configs/wide.yaml", "spare: true")
    link(project.folder / "configs/active", "lean.yaml")
    is_hit, first = run(project, "train.py", GIT_AUTHOR_DATE="1")
    assert not is_hit
    assert first["findings"][0]["rule"] == "needless-find-unused"
    project.write("NOTES.md", "to do")
    project.write("configs/NOTES.md", "to do")
    assert run(project, "train.py", GIT_AUTHOR_DATE="2") == (True, first)
    link(project.folder / "configs/active", "wide.yaml")
    is_hit, second = run(project, "train.py")
    assert not is_hit
    assert second["findings"][0]["rule"] == "unused-parameter"
    assert run(project, "train.py") == (True, second)
    graph = project.cache.with_name("graph.json")  # To save it, the cached graph is judged again.
    assert run(project, "--save-graph", graph, "train.py") == (True, second)
    assert json.loads(graph.read_text())["steps"]
    is_hit, silenced = run(project, "--ignore", "unused-parameter", "train.py")
    assert is_hit and silenced["ignored"][0]["rule"] == "unused-parameter"


@pytest.mark.parametrize(
    ("source", "decides", "tells_date"),
    [
        ("began = time.time()\nif time.time() - began > 600: save()", 0, True),
        ("folder = f'runs/{datetime.now()}'\nif not exists(folder): mkdir(folder)", 0, True),
        ("began = time.perf_counter()", 0, False),
        ("day = date.today()\nhead = A() if day.weekday() else B()", 2, True),
        ("def age(path): return time.time() - getmtime(path)\nresume = age('last.pt') < 60", 2, True),
        ("def build(seed):\n    if seed: pass\nbuild(os.getpid() % 2)", 2, False),
        ("free = open('/proc/meminfo').read()", 1, False),
    ],
)
def test_a_clock_counts_where_it_decides(source, decides, tells_date, tmp_path):
    (tmp_path / "train.py").write_text(source)
    assert use_in(str(tmp_path / "train.py")) == (decides, tells_date)
