"""Whatever a job asks about its surroundings, the cache answers as a fresh run would."""

import json
import os
import random
import shutil

import pytest

from linter.project import Project
from linter.test_cache import check

JOB = """\
import contextlib, glob, os, pathlib, sys, zlib
from pathlib import Path
import torch
{setup}


def job():
    try:
        answer = {question}
    except (OSError, ImportError) as error:
        answer = type(error).__name__
    model = torch.nn.Linear(2, 2)
    model.add_module(f"answer_{{zlib.crc32(repr(answer).encode())}}", torch.nn.Linear(2, 2))
    return model, torch.ones(2)
"""
"""Its unused layer is named after the answer, so any other answer shows in the report."""


def ask(project, name, question, setup=""):
    project.write(f"jobs/{name}.py", JOB.format(question=question, setup=setup))
    return f"jobs/{name}.py"


def by_target(report):
    targets = json.loads(report)["targets"]
    assert [target["error"] for target in targets if target.get("error")] == []
    return {target["target"]: target for target in targets}


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link(path, text):
    remove(path)
    path.symlink_to(text)


def make_folder(path):
    remove(path)
    path.mkdir()


def rewrite_in_secret(path, text):
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def populate(folder):
    for name in ("one", "two", "empty"):
        (folder / name).mkdir(parents=True)
    for name in ("file", "twin", "one/rows", "two/rows"):
        (folder / name).write_text("1")
    (folder / "defaults.py").write_text("def width(value=1):\n    return value\n")
    (folder / "active").symlink_to("one")
    (folder / "alias").symlink_to("file")


DEFAULT_FILE = "with contextlib.suppress(FileExistsError), open(HERE / 'file', 'x') as new: new.write('1')"
KINDS = {
    "resolved_link": ("(HERE / 'active').resolve().name", lambda here: link(here / "active", "two")),
    "link_text": ("os.readlink(HERE / 'alias')", lambda here: link(here / "alias", "twin")),
    "link_or_file": ("(HERE / 'twin').is_symlink()", lambda here: link(here / "twin", "file")),
    "dangling_link": ("os.path.lexists(HERE / 'new')", lambda here: link(here / "new", "nowhere")),
    "working_folder": (
        "[os.chdir(HERE / 'active'), os.getcwd()]",
        lambda here: link(here / "active", "two"),
    ),
    "time": ("os.path.getmtime(HERE / 'file')", lambda here: os.utime(here / "file", (1, 1))),
    "folder_time": ("(HERE / 'one').stat().st_mtime", lambda here: os.utime(here / "one", (1, 1))),
    "descriptor_time": (
        "os.fstat((file := open(HERE / 'file')).fileno()).st_mtime",
        lambda here: os.utime(here / "file", (1, 1)),
    ),
    "permission": ("os.access(HERE / 'file', os.X_OK)", lambda here: (here / "file").chmod(0o755)),
    "entry_size": (
        "[entry.stat().st_size for entry in os.scandir(HERE / 'one')]",
        lambda here: (here / "one/rows").write_text("123"),
    ),
    "entry_type": ("next(os.walk(HERE / 'one'))", lambda here: make_folder(here / "one/rows")),
    "empty_or_missing": ("os.listdir(HERE / 'empty')", lambda here: remove(here / "empty")),
    "folder_descriptor": (
        "os.read(os.open('rows', os.O_RDONLY, dir_fd=os.open(HERE / 'one', os.O_RDONLY)), 9)",
        lambda here: (here / "one/rows").write_text("2"),
    ),
    "default_file": ("(HERE / 'file').read_text()", lambda here: (here / "file").write_text("2")),
    "default_argument": (
        "__import__('defaults').width()",
        lambda here: rewrite_in_secret(here / "defaults.py", "def width(value=2):\n    return value\n"),
    ),
    "appended": ("open(HERE / 'file', 'a').tell()", lambda here: (here / "file").write_text("123")),
    "folder_to_write_in": ("(HERE / 'one/rows').write_text('1')", lambda here: remove(here / "one")),
    "folder_exists": ("os.mkdir(HERE / 'empty')", lambda here: remove(here / "empty")),
    "beside_temporary_file": (
        "[__import__('tempfile').NamedTemporaryFile(dir=HERE).close(), (HERE / 'file').read_text()]",
        lambda here: (here / "file").write_text("2"),
    ),
}
"""A question, and an edit that changes its answer."""
UNREPEATABLE = {
    "clock": ("__import__('time').time() > 0", "time.time"),
    "date": ("__import__('datetime').datetime.now().year > 0", "can tell the time"),
    "today": ("__import__('datetime').date.today().year > 0", "time.time"),
    "entropy": ("__import__('uuid').uuid4().version", "os.urandom"),
    "free_room": ("__import__('shutil').disk_usage('.').total > 0", "os.statvfs"),
    "program": ("os.system('true')", "starts another program"),
    "native_call": ("__import__('ctypes').pythonapi.getpagesize()", "calls native code"),
    "native_in_a_package": ("__import__('reader').load", "uses safetensors"),
    "clock_in_a_package": ("__import__('calendar_plan').is_late()", "time.time"),
}
"""A question, and a part of the reason why its job is not kept."""


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """Each kind in a folder of its own: the first run's log, and the checks before and after the edits."""
    project = Project(tmp_path_factory.mktemp("kinds"))
    project.write("site-packages/reader.py", "def load():\n    import safetensors\nload()\n")
    project.write("site-packages/calendar_plan.py", "import time\ndef is_late():\n    return time.time() > 0")
    targets = []
    for name, (question, _) in KINDS.items():
        populate(project.folder / name)
        setup = f"HERE = Path({name!r}).absolute()\nsys.path.append(str(HERE))\n"
        targets.append(ask(project, name, question, setup + DEFAULT_FILE * (name == "default_file")))
    setup = "sys.path.append(os.path.abspath('site-packages'))"
    others = [ask(project, name, question, setup) for name, (question, _) in UNREPEATABLE.items()]
    log = project.run("check", "-v", *targets, *others).stderr
    before = check(project, *targets)
    for name, (_, edit) in KINDS.items():
        edit(project.folder / name)
    return log, before, check(project, *targets)


@pytest.mark.parametrize("kind", KINDS)
def test_an_edit_gives_a_new_answer(edited, kind):
    log, (hits_before, before), (hits_after, after) = edited
    target = f"jobs/{kind}.py"
    assert target in hits_before, log
    assert target not in hits_after
    assert by_target(before)[target]["findings"] != by_target(after)[target]["findings"]


@pytest.mark.parametrize("kind", UNREPEATABLE)
def test_an_answer_that_cannot_be_compared_is_not_kept(edited, kind):
    start = f"ddplint: jobs/{kind}.py: not kept in the cache: "
    (reason,) = [line for line in edited[0].splitlines() if line.startswith(start)]
    assert UNREPEATABLE[kind][1] in reason


def test_what_a_job_overwrites_is_no_dependency(project):
    targets = [
        ask(project, "text", "[Path('text').write_text('own'), Path('text').read_text()]"),
        ask(project, "saved", "[torch.save(1, 'saved'), torch.load('saved')]"),
    ]
    reports = []
    for old in ("1", "23"):
        project.write("text", old)
        project.write("saved", old)
        reports.append(check(project, *targets))
    assert reports[1] == (set(targets), reports[0][1])


PATHS = ("file", "twin", "alias", "active", "one/rows", "two/rows", "empty", "new")
QUESTIONS = (
    "Path({!r}).read_text()",
    "Path({!r}).resolve()",
    "[Path({0!r}).is_file(), Path({0!r}).is_symlink(), os.access({0!r}, os.X_OK)]",
    "os.stat({!r}).st_mtime_ns",
    "os.listdir({!r})",
    "[(entry.name, entry.stat().st_size) for entry in os.scandir(os.path.dirname({!r}))]",
    "list(os.walk(os.path.dirname({!r})))",
    "os.getenv('CHOICE_' + Path({!r}).name)",
)


def edit_at_random(project, path, choose):
    path = project.folder / "data" / path
    edits = [
        lambda: link(path, choose(("file", "one", "two", "nowhere"))),
        lambda: make_folder(path),
        lambda: remove(path),
        lambda: project.variables.update({f"CHOICE_{path.name}": choose("123")}),
    ]
    if path.is_file():
        edits += [
            lambda: path.write_text(choose(("2", "345"))),
            lambda: rewrite_in_secret(path, choose("6789")),
            lambda: path.chmod(choose((0o644, 0o755))),
        ]
    if path.exists():
        edits.append(lambda: os.utime(path, (0, choose(range(1000)))))
    choose(edits)()


def test_random_edits_leave_the_cache_equal_to_a_fresh_run(project):
    chance = random.Random(int(os.environ.get("CACHE_TEST_SEED", "1")))
    populate(project.folder / "data")
    targets = [
        ask(project, f"job{index}", question.format("data/" + chance.choice(PATHS)))
        for index, question in enumerate(QUESTIONS * 2)
    ]
    answers, kept, changed = by_target(check(project, *targets)[1]), 0, 0
    for _ in range(3):
        for path in chance.sample(PATHS, 3):
            edit_at_random(project, path, chance.choice)
        hits, report = check(project, *targets)
        fresh = by_target(check(project, "--no-cache", *targets)[1])
        assert by_target(report) == fresh
        kept += len(hits)
        changed += sum(answers[target] != fresh[target] for target in targets)
        answers = fresh
    assert kept and changed, "the edits must spare some answers and change others"
