import json
import os
import subprocess

from check.running import DDPLINT, FIXTURES

SCRIPTS = FIXTURES / "scripts"


def run(*arguments, cwd, **variables):
    """The exit code and the JSON report of `ddplint run`."""
    done = subprocess.run(
        [DDPLINT, "run", "--output-format", "json", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **variables},
        timeout=900,
    )
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)["targets"][0]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
