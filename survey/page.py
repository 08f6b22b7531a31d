"""Writes the results into the survey's page, below its marker."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from survey.results import MISSING_PACKAGE, PENDING, Cause, Result

MARKER = "<!-- `python -m survey` writes all that follows. -->"
_LIBRARIES = {"torchvision": "torchvision", "timm": "timm", "hf": "transformers"}
_PATTERNS_SHOWN = 2
_REASON_WIDTH = 110


def update(path: Path, results: list[Result]) -> None:
    introduction = path.read_text().partition(MARKER)[0] if path.exists() else ""
    sections = (_counts, _failures, _disagreements, _without_verdict, _pending, _skipped)
    lines = [line for section in sections for line in section(results)]
    path.write_text("\n".join([introduction + MARKER, *lines, ""]))


def _counts(results: list[Result]) -> Iterator[str]:
    def status(result: Result) -> str:
        return result.verification.status if result.verification else ""

    rows: dict[str, Callable[[Result], bool]] = {
        "listed": lambda result: True,
        "skipped": lambda result: result.verdict == "skipped",
        "not run yet": lambda result: result.verdict == PENDING,
        "**surveyed**": lambda result: result.has_verdict or _lacks_verdict(result),
        "runs": lambda result: result.verdict == "ok",
        "fails": lambda result: result.verdict == "fails",
        "may fail": lambda result: result.verdict == "may_fail",
        "no verdict": _lacks_verdict,
        "real DDP confirmed that it runs": lambda result: _confirmed(result) == "ok",
        "real DDP confirmed a failure": lambda result: _confirmed(result) in ("fails", "may_fail"),
        "real DDP contradicted": lambda result: status(result) == "contradicted",
        "too large to verify": lambda result: status(result) == "too_large",
        "not verified yet": lambda result: result.has_verdict and not result.verification,
        "the real run proved nothing": lambda result: status(result) == "not_reached",
    }
    columns = [[result for result in results if _library(result) == name] for name in _LIBRARIES] + [results]
    yield from ("", "## Counts", "")
    header = ["Under default DDP", *(f"{name} {version(name)}" for name in _LIBRARIES.values()), "All"]
    yield from _table(
        header, ([row, *(sum(map(test, each)) for each in columns)] for row, test in rows.items())
    )
    surveyed, judged = sum(map(rows["**surveyed**"], results)), sum(each.has_verdict for each in results)
    share = f"{judged / max(surveyed, 1):.1%}"
    yield from (
        "",
        f"{judged} of {surveyed} surveyed models ({share}) have a verdict, with torch {version('torch')}.",
    )


def _failures(results: list[Result]) -> Iterator[str]:
    yield from ("", "## Models that fail", "")
    yield "A ✓ means that real DDP failed too. `N` stands for a number, and `*` for the rest of a name."
    groups: dict[tuple[str, str], dict[str, list[tuple[Result, Cause]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for result in results:
        for cause in result.causes:
            groups[cause.rule, cause.help][cause.place].append((result, cause))
    for (rule, fix), places in sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1]))):
        yield from ("", f"**[{rule}](../rules/pages/{rule}.md)**: {fix}.", "")
        rows = []
        for place, found in places.items():
            marks = {each.target: " ✓" * (_confirmed(each) in ("fails", "may_fail")) for each, _ in found}
            models = ", ".join(f"`{target}`{mark}" for target, mark in marks.items())
            line = re.sub(r"^\w+/models/", "", place)
            rows.append([models, summarise(found[0][1].parameters), line and f"`{line}`"])
        yield from _table(["Models", "Parameters, in the first", "Line, in the library's `models/`"], rows)


def summarise(parameters: list[str]) -> str:
    """The names, cut shorter until few are left."""
    names = list(dict.fromkeys(re.sub(r"(?<=\.)\d+(?=\.|$)", "N", name) for name in parameters))
    names = names if len(names) < len(parameters) else parameters
    paths = [name.split(".") for name in names]
    for depth in range(max(map(len, paths), default=0), 0, -1):
        names = list(dict.fromkeys(".".join(path[:depth] + ["*"] * (len(path) > depth)) for path in paths))
        if len(names) <= _PATTERNS_SHOWN and not _differ_only_at_the_end(names):
            break
    shown = ", ".join(f"`{name}`" for name in names[:_PATTERNS_SHOWN])
    more = ", …" * (len(names) > _PATTERNS_SHOWN)
    return shown + more + (f" ({len(parameters)})" if len(parameters) > 1 else "")


def _differ_only_at_the_end(names: list[str]) -> bool:
    return {name.rpartition(".")[2] for name in names} == {"weight", "bias"}


def _disagreements(results: list[Result]) -> Iterator[str]:
    groups = defaultdict(list)
    for result in results:
        if (seen := result.verification) and seen.status in ("contradicted", "not_reached"):
            groups[f"{seen.status.replace('_', ' ')}: {_brief(seen.reason)}"].append(result)
    if groups:
        yield from ("", "## Not confirmed", "")
        yield from _table(
            ["What the real run gave", "Models"], ([why, _names(each)] for why, each in groups.items())
        )


def _without_verdict(results: list[Result]) -> Iterator[str]:
    groups = defaultdict(list)
    for result in filter(_lacks_verdict, results):
        groups[_brief(result.reason)].append(result)
    if groups:
        yield from ("", "## No verdict", "")
        ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
        yield from _table(["ddplint says", "Models"], ([why, _names(each)] for why, each in ordered))


def _pending(results: list[Result]) -> Iterator[str]:
    if names := [result.target for result in results if result.verdict == PENDING]:
        yield from ("", "## Not run yet", "")
        yield f"<details><summary>{len(names)}, which the share of verdicts leaves out</summary>"
        yield f"{', '.join(names)}</details>"


def _skipped(results: list[Result]) -> Iterator[str]:
    def name(result: Result) -> str:
        package = f" ({result.detail})" if result.reason == MISSING_PACKAGE else ""
        return result.target.removeprefix("hf:") + package

    skipped = [result for result in results if result.verdict == "skipped"]
    yield from ("", "## Skipped", "")
    for reason, count in Counter(result.reason for result in skipped).most_common():
        names = ", ".join(name(result) for result in skipped if result.reason == reason)
        yield f"<details><summary>{count}: {reason}</summary>{names}</details>"


def _library(result: Result) -> str:
    return result.target.partition(":")[0]


def _lacks_verdict(result: Result) -> bool:
    return not result.has_verdict and result.verdict not in ("skipped", PENDING)


def _confirmed(result: Result) -> str:
    """The verdict that real DDP bore out, if any."""
    seen = result.verification
    return seen.predicted if seen and seen.status == "confirmed" else ""


def _names(results: list[Result]) -> str:
    return ", ".join(f"`{result.target}`" for result in results)


def _brief(reason: str) -> str:
    line = re.sub(r"`\w+` for this model.*", "its inputs", reason.partition("\n")[0]).replace("|", "/")
    return line if len(line) <= _REASON_WIDTH else line[: _REASON_WIDTH - 1] + "…"


def _table(header: list[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    yield f"| {' | '.join(header)} |"
    yield "|---" * len(header) + "|"
    yield from (f"| {' | '.join(map(str, row))} |" for row in rows)
