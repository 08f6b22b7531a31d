"""`--watch` checks again after each save, in a Python that it has started beforehand."""

import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ddplint.programs import leading_imports
from ddplint.programs.leading_imports import Import
from linter.project import COMMAND, MODEL, ROOT, job

AHEAD, FINDING = "started before the save", "error[unused-parameter]"
SCRIPT = """\
import os
import torch
import switch
from net import Net
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(Net(switch.IS_ON))
for step in range(3):
    model(torch.ones(4)).sum().backward()
"""
SWITCH = "import os\nIS_ON = os.environ.get('SPARE') == '1' and 'WORLD_SIZE' in os.environ\n"


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it did not happen in two minutes")


class Watch:
    def __init__(self, process, scratch):
        self.process, self.scratch = process, scratch

    def next_report(self):
        return "".join(iter(lambda: next(self.process.stdout), "waiting for changes; Ctrl-C ends\n"))

    def let_import(self):
        wait_until(lambda: any(self.scratch.glob("*/ready")))

    def let_fail(self):
        wait_until(lambda: any(self.scratch.glob("*/0.error")))

    def leftovers(self):
        found = list(self.scratch.iterdir())
        for variables in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                found += [variables] if bytes(self.scratch) in variables.read_bytes() else []
        return found


@contextlib.contextmanager
def watching(project, command, *arguments, end=signal.SIGINT, **variables):
    (scratch := project.folder.with_name("scratch")).mkdir()
    with subprocess.Popen(
        [COMMAND, command, "--watch", "-v", "--output-format", "concise", *arguments],
        cwd=project.folder,
        env=project.variables | variables | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield (watch := Watch(process, scratch))
        finally:
            process.send_signal(end)
    assert process.returncode == (-end if end == signal.SIGKILL else 2)
    wait_until(lambda: not watch.leftovers())


def test_each_save_gets_a_report_and_a_broken_one_ends_nothing(project):
    graphs = ROOT / "fixtures/graphs"
    project.write("saved/graph.json", (graphs / "unused-parameter.json").read_text())
    with watching(project, "check", "saved/graph.json") as watch:
        assert FINDING in watch.next_report()
        project.write("saved/graph.json", "{")
        assert "graph.json: error: " in watch.next_report()
        project.write("saved/graph.json", (graphs / "unused-output.json").read_text())
        assert "error[unused-output]" in watch.next_report()


@pytest.mark.slow
def test_a_python_that_stood_by_runs_only_the_edited_job_and_caches_it_with_its_dependencies(project):
    project.write("net.py", MODEL)
    project.write("size.py", "SPARE = False\n")
    project.write("same.py", job())
    project.write("edited.py", job("SPARE", "from size import SPARE"))
    (library := project.folder.with_name("site-packages")).mkdir()
    with watching(
        project, "check", "same.py", "edited.py", end=signal.SIGKILL, PYTHONPATH=str(library)
    ) as watch:
        assert FINDING not in watch.next_report()
        watch.let_import()
        project.write("size.py", "SPARE = True\n")
        report = watch.next_report()
        assert FINDING in report and f"edited.py: {AHEAD}" in report
        assert "same.py: answered from the cache" in report
        project.write("notes.yaml", "")
        assert watch.next_report().count("answered from the cache") == 2
        project.write("size.py", "SPARE = False\n")
        assert FINDING not in watch.next_report()

        wait_until(lambda: any(b"numpy" in file.read_bytes() for file in watch.scratch.glob("*/reads")))
        (library / "numpy.py").write_text("raise ImportError('a broken upgrade')")
        project.write("notes.yaml", "")
        report = watch.next_report()
        assert "site-packages changed" in report and "a broken upgrade" in report


def test_a_script_is_judged_as_saved_whatever_was_imported_for_it(project):
    library = project.folder.with_name("site-packages")
    library.mkdir()
    (library / "switch.py").write_text(SWITCH)
    project.write("src/net.py", MODEL)
    script = project.write("src/train.py", SCRIPT)
    project.write("launch.sh", f"SPARE=1 {sys.executable} -m torch.distributed.run src/train.py\n")
    arguments = "--no-cache", "--", "bash", "launch.sh"
    with watching(project, "run", *arguments, end=signal.SIGTERM, PYTHONPATH=str(library)) as watch:
        assert FINDING in watch.next_report()
        watch.let_import()
        project.write(
            "src/.train.py", "\n" + SCRIPT.replace("Net(switch.IS_ON)", "Net(not switch.IS_ON)")
        ).replace(script)
        report = watch.next_report()
        assert AHEAD in report and "error" not in report

        watch.let_import()
        project.replace("src/train.py", "import switch", "os.environ['SPARE'] = '0'\nimport switch")
        report = watch.next_report()
        assert "its first imports changed" in report and FINDING in report

        watch.let_import()
        project.write("launch.sh", "exit 7\n")
        report = watch.next_report()
        assert "launch.sh changed" in report and "ended with status 7" in report


def test_a_command_that_ends_before_the_save_is_run_again_and_leaves_nothing(project):
    with watching(project, "run", "--", "bash", "-c", "exit 5", end=signal.SIGKILL) as watch:
        assert "ended with status 5" in watch.next_report()
        watch.let_fail()
        project.write("any.py", "")
        report = watch.next_report()
        assert "could not wait" in report and "ended with status 5" in report
        watch.let_fail()


@pytest.mark.parametrize(
    ("own", "leads_on"),
    [
        ("SIZE = 4\nlog = logging.getLogger(__name__)\ndef f(x=1): os.chdir('/')", True),
        ("@dataclass\nclass A(B):\n    x: int = 1\nif __name__ == '__main__': main()", True),
        ("os.environ['A'] = '1'", False),
        ("class A:\n    sys.path.append('x')", False),
        ("@set_up\ndef f(): pass", False),
        ("import not_installed_anywhere", False),
    ],
)
def test_leading_imports_are_followed_until_something_could_change_them(project, monkeypatch, own, leads_on):
    project.write("space/own/__init__.py", "from . import inner\n")
    project.write("space/own/inner.py", f"import os\nfrom torch import nn\n{own}\n")
    script = project.write("train.py", "import space.own\nimport numpy\nprint()\nimport pytest\n")
    monkeypatch.syspath_prepend(project.folder)
    assert leading_imports.of_file(str(script)) == [Import("torch", "nn"), *[Import("numpy")] * leads_on]
