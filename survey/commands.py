"""Runs the ddplint command on many targets at once, and keeps the gist of its reports."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from survey.results import Cause, Result, Verification

_DDPLINT = Path(sys.executable).with_name("ddplint")
_VERIFIED_STEPS = 3
_FOLDER_OF_PACKAGES = re.compile(r"/[^\s\"']*/(?:site|dist)-packages/")


def check(targets: list[str], timeout: int) -> list[Result]:
    return [_result(report) for report in _run(["check", f"--timeout={timeout}"], targets)]


def verify(targets: list[str], timeout: int) -> list[Verification]:
    command = ["verify", f"--steps={_VERIFIED_STEPS}", f"--timeout={timeout}", f"--stall-timeout={timeout}"]
    return [_verification(report) for report in _run(command, targets)]


def without_folders(text: str) -> str:
    return _FOLDER_OF_PACKAGES.sub("", text)


def _run(command: list[str], targets: list[str]) -> list[dict[str, Any]]:
    options = ["--isolated", "--no-cache", "--output-format=json", f"--python={sys.executable}"]
    done = subprocess.run([_DDPLINT, *command, *options, *targets], capture_output=True, text=True)
    try:
        return json.loads(without_folders(done.stdout))["targets"]
    except json.JSONDecodeError:
        if len(targets) > 1:  # Only the target that brought the command down should bear the blame.
            return [report for target in targets for report in _run(command, [target])]
        error = f"this is a fault in ddplint: it ended with {done.returncode}\n{done.stderr}"
        return [{"target": targets[0], "error": without_folders(error)}]


def _result(report: dict[str, Any]) -> Result:
    if "error" in report:
        headline, _, detail = report["error"].partition("\n")
        return Result(report["target"], "error", headline, detail)
    verdict = report["verdicts"]["default"]
    findings = [finding for finding in report["findings"] if "default" in finding["settings"]]
    result = Result(report["target"], verdict["result"])
    if result.is_failure:
        result.causes = [_cause(finding) for finding in findings if finding["severity"] == "error"]
    elif not result.has_verdict:
        notes = verdict["limits"] or findings
        result.reason = notes[0]["message"]
        result.detail = "\n".join(f"{_place(note.get('location', note))} {note['message']}" for note in notes)
    return result


def _cause(finding: dict[str, Any]) -> Cause:
    return Cause(finding["rule"], finding["parameters"], _place(finding["location"]), finding["help"])


def _place(location: dict[str, Any] | None) -> str:
    return f"{location['file']}:{location['line']}" if location and location.get("file") else ""


def _verification(report: dict[str, Any]) -> Verification:
    if "error" in report:
        return Verification(report["target"], "error", "not_reached", report["error"])
    observed = report["observed"]["default"]
    notes = [observed["reason"], *(note["message"] for note in observed["notes"])]
    reason = "" if observed["confirmed"] else "\n".join(filter(None, notes))
    return Verification(report["target"], report["verdicts"]["default"]["result"], observed["status"], reason)
