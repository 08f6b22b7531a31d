"""Runs the real `ddplint` on jobs."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
DDPLINT = os.environ.get("DDPLINT") or Path(sys.executable).with_name("ddplint")


def ddplint(*arguments, cwd=None):
    return subprocess.run(
        [DDPLINT, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=900
    )


def check(targets, *options, cwd=None):
    """Each target's JSON report by its file's stem. One call, so that torch is imported once."""
    done = ddplint("check", "--no-cache", "--output-format", "json", *options, *targets, cwd=cwd)
    assert done.stdout, done.stderr
    return {
        Path(report["target"].split(":")[0]).stem: report for report in json.loads(done.stdout)["targets"]
    }


def write_jobs(folder, sources, prelude=""):
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(prelude + textwrap.dedent(source))
    return [folder / f"{name}.py" for name in sources]


def results(report):
    assert "error" not in report, report["error"]
    return [verdict["result"] for verdict in report["verdicts"].values()]


def source_line(place):
    return Path(place["file"]).read_text().splitlines()[place["line"] - 1].strip()


def shown_lines(finding):
    return [
        source_line(place) for place in (finding["location"], *finding["notes"]) if place and place["file"]
    ]
