"""`--watch` checks again after each save."""

import signal
import subprocess

from linter.project import COMMAND, ROOT


def test_each_save_gets_a_report_and_a_broken_one_ends_nothing(project):
    graphs = ROOT / "fixtures/graphs"
    project.write("saved/graph.json", (graphs / "unused-parameter.json").read_text())
    command = [COMMAND, "check", "--watch", "--output-format", "concise", "saved/graph.json"]
    with subprocess.Popen(
        command, cwd=project.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:

        def next_report():
            return "".join(iter(lambda: next(process.stdout), "waiting for changes; Ctrl-C ends\n"))

        try:
            assert "error[unused-parameter]" in next_report()
            project.write("saved/graph.json", "{")
            assert "graph.json: error: " in next_report()
            project.write("saved/graph.json", (graphs / "unused-output.json").read_text())
            assert "error[unused-output]" in next_report()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 2
