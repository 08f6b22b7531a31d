"""Grades the report of `ddplint run` on a script against the oracle's outcome."""

from pathlib import Path
from typing import NamedTuple

GRADES = ("right", "called clean", "false alarm", "unknown", "wrong kind", "wrong line", "no answer")
# A report that points everywhere has not found the line.
FINDINGS_READ, PLACES_READ = 3, 4
# ddplint's names for an outcome, where they are not the oracle's own.
FAILURES_OF_OUTCOME = {
    # The oracle sees only the final state, and not whether the gradients were the first to differ.
    "parted_replicas": {"parted_replicas", "silent_divergence"},
    "wrong_update": {"mixed_parameters"},
}
# These outcomes are no failure of DDP's. The verdict stays `ok`, and a rule warns.
RULE_OF_OUTCOME = {
    "same_samples": "duplicated-samples",
    "same_order": "repeated-shuffle",
    "lost_samples": "lost-samples",
}
STALLS = ("hang", "collective_mismatch")


class Grade(NamedTuple):
    name: str
    detail: str = ""


def lines_shown(findings, places=None):
    return {
        place["line"]
        for finding in findings[:FINDINGS_READ]
        for place in [finding["location"], *finding["notes"]][:places]
        if place and Path(place["file"] or "").name == "train.py"
    }


def names_the_kind(outcome, verdict, findings):
    if outcome.kind in RULE_OF_OUTCOME:
        return verdict["result"] == "ok" and any(f["rule"] == RULE_OF_OUTCOME[outcome.kind] for f in findings)
    # Where luck decides, the real ranks took only one of the ways to fail.
    predicted = verdict["failures"] if verdict["result"] == "may_fail" else verdict["failures"][:1]
    return not FAILURES_OF_OUTCOME.get(outcome.kind, {outcome.kind}).isdisjoint(predicted)


def grade(outcome, causes, exit_code, report):
    """`causes` are the lines at which the fault was written; `report` is a target of the JSON report."""
    if "verdicts" not in report:
        return Grade("no answer", " ".join(report["error"].split())[-200:])
    verdict = report["verdicts"][report["setting"]]
    findings = [finding for finding in report["findings"] if report["setting"] in finding["settings"]]
    said = " ".join([verdict["result"], *verdict["failures"], *(f"[{f['rule']}]" for f in findings)])
    if verdict["result"] == "unknown" or exit_code == 2:
        return Grade("unknown", "; ".join(limit["message"] for limit in verdict["limits"])[:200])
    is_clean = verdict["result"] == "ok" and exit_code == 0
    if outcome.kind == "ok":
        return Grade("right") if is_clean else Grade("false alarm", said)
    if is_clean:
        return Grade("called clean", f"really {outcome.kind}")
    if not names_the_kind(outcome, verdict, findings):
        return Grade("wrong kind", f"{said}, really {outcome.kind}")
    if causes and not causes & (shown := lines_shown(findings, PLACES_READ)):
        return Grade("wrong line", f"shows {sorted(shown)}, the cause is in {sorted(causes)}")
    if outcome.kind in STALLS and outcome.lines and not (shown := lines_shown(findings)) & set(outcome.lines):
        return Grade("wrong line", f"shows {sorted(shown)}, the ranks stop in {outcome.lines}")
    return Grade("right")
