"""The command's JSON report as typed objects."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

Setting = Literal["default", "find_unused_parameters", "static_graph"]
_Item = TypeVar("_Item", "Note", "Parameter", "Fix", "Finding", "Verdict")


@dataclass(frozen=True)
class Note:
    message: str
    file: str | None
    line: int | None


@dataclass(frozen=True)
class Parameter:
    name: str
    index: int
    """As DDP's errors print it."""
    gradient: Literal["always", "sometimes", "never", "unknown"]


@dataclass(frozen=True)
class Fix:
    name: str
    title: str
    applicability: Literal["safe", "unsafe", "display_only"]
    effect: str
    snippet: str


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["error", "warning", "advice"]
    settings: list[Setting]
    message: str
    parameters: list[str]
    location: Note | None
    notes: list[Note]
    help: str
    fixes: list[Fix]


@dataclass(frozen=True)
class Verdict:
    result: Literal["ok", "may_fail", "fails", "unknown"]
    failures: list[str]
    limits: list[Note]
    """What the analysis gave up on."""


@dataclass(frozen=True, repr=False)
class Report:
    """True in an `assert` only if it is clean. `str()` gives the report as the command prints it."""

    setting: Setting
    verdicts: dict[Setting, Verdict]
    parameters: list[Parameter]
    all_findings: list[Finding]
    """Under any of the three settings."""
    ignored: list[Finding]
    caveats: list[Note]
    text: str

    @property
    def verdict(self) -> Verdict:
        """Under the job's own setting."""
        return self.verdicts[self.setting]

    @property
    def findings(self) -> list[Finding]:
        """Under the job's own setting."""
        return [finding for finding in self.all_findings if self.setting in finding.settings]

    @property
    def clean(self) -> bool:
        """Whether the command would exit with 0: no finding but advice, and nothing given up on."""
        return all(finding.severity == "advice" for finding in self.findings) and not self.verdict.limits

    def assert_clean(self) -> None:
        __tracebackhide__ = True  # pytest then shows the test's own line.
        if not self.clean:
            raise AssertionError(self.text.rstrip())

    def __bool__(self) -> bool:
        return self.clean

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        rules = "".join(f", {finding.rule}" for finding in self.findings)
        return f"<Report {self.setting}: {self.verdict.result}{rules}>"


def _build(cls: type[_Item], json: dict[str, Any], **parsed: Any) -> _Item:
    return cls(**{field.name: json[field.name] for field in dataclasses.fields(cls)} | parsed)


def _notes(notes: list[dict[str, Any]]) -> list[Note]:
    return [_build(Note, note) for note in notes]


def _finding(json: dict[str, Any]) -> Finding:
    location = json["location"] and _build(Note, json["location"])
    fixes = [_build(Fix, fix) for fix in json["fixes"]]
    return _build(Finding, json, location=location, notes=_notes(json["notes"]), fixes=fixes)


def parse_report(target: dict[str, Any], text: str) -> Report:
    """`target` is an item of the JSON report's `targets`."""
    return Report(
        setting=target["setting"],
        verdicts={
            setting: _build(Verdict, verdict, limits=_notes(verdict["limits"]))
            for setting, verdict in target["verdicts"].items()
        },
        parameters=[_build(Parameter, parameter) for parameter in target["parameters"]],
        all_findings=[_finding(finding) for finding in target["findings"]],
        ignored=[_finding(finding) for finding in target["ignored"]],
        caveats=_notes(target["caveats"]),
        text=text,
    )
