"""Runs `ddplint explain` in fixtures/logs."""

import json
import os
import subprocess
import sys
from pathlib import Path

LOGS = Path(__file__).parents[2] / "fixtures" / "logs"
DDPLINT = os.environ.get("DDPLINT") or Path(sys.executable).with_name("ddplint")


def explain(*arguments, stdin=b""):
    done = subprocess.run([DDPLINT, "explain", *arguments], input=stdin, capture_output=True, cwd=LOGS)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def explained(*arguments, stdin=b"", status=0):
    code, output, errors = explain("--output-format", "json", *arguments, stdin=stdin)
    assert code == status, output + errors
    return json.loads(output)
