"""Puts a generated script to the oracle, through a cache, and to ddplint."""

import dataclasses
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from differential.bench import digest
from differential.scripts.oracle import REVISION, Outcome


def real_outcome(oracle, cache, script):
    question = [script.source, script.nodes, script.per_node, script.reference]
    folder = cache / f"torch-{importlib.metadata.version('torch')}"
    path = folder / f"script_{digest(json.dumps([REVISION, *question]))}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        aside = path.with_suffix(f".partial{os.getpid()}")
        aside.write_text(json.dumps(dataclasses.asdict(oracle.observe(*question))))
        aside.replace(path)
    return Outcome(**json.loads(path.read_text()))


def is_as_meant(script, outcome):
    """False where the generator is at fault: it meant another outcome, or wrote a script that is broken."""
    return outcome.kind != "error" and (outcome.kind == "ok") == (script.fault is None)


def predict(script):
    """The exit code and the report of `ddplint run`."""
    program = os.environ.get("DDPLINT") or Path(sys.executable).with_name("ddplint")
    command = [
        program,
        "run",
        "--no-cache",
        "--isolated",
        "--output-format",
        "json",
        *script.launch,
        "train.py",
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(script.source)
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    try:
        return done.returncode, json.loads(done.stdout)["targets"][0]
    except ValueError:
        return done.returncode, {"error": f"exit status {done.returncode}: {done.stderr}"}
