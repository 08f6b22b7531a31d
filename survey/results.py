"""What is known about each model, kept in one file for each."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

PENDING = "pending"
"""In place of the verdict on a model that the survey has not come to."""
MISSING_PACKAGE = "needs another package"
"""The reason for a skip whose detail is the package's name."""


@dataclass
class Cause:
    """An error under default DDP."""

    rule: str
    parameters: list[str]
    place: str
    """The file, from the library's folder on, and the line."""
    help: str


@dataclass
class Verification:
    target: str
    predicted: str
    status: str
    """`confirmed`, `contradicted` or `not_reached`; `too_large` if it was not tried."""
    reason: str = ""


@dataclass
class Result:
    target: str
    verdict: str
    """Under default DDP: `ok`, `may_fail`, `fails` or `unknown`; else `error` or `skipped`."""
    reason: str = ""
    detail: str = ""
    causes: list[Cause] = field(default_factory=list)
    verification: Verification | None = None

    @property
    def is_failure(self) -> bool:
        return self.verdict in ("fails", "may_fail")

    @property
    def has_verdict(self) -> bool:
        return self.is_failure or self.verdict == "ok"


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def load(self, target: str) -> Result | None:
        if not self._path(target).exists():
            return None
        fields = json.loads(self._path(target).read_text())
        fields["causes"] = [Cause(**cause) for cause in fields["causes"]]
        fields["verification"] = fields["verification"] and Verification(**fields["verification"])
        return Result(**fields)

    def save(self, result: Result) -> None:
        # Written aside first, so that an interrupted survey leaves no half result.
        draft = self._path(result.target).with_suffix(".draft")
        draft.write_text(json.dumps(dataclasses.asdict(result), indent=1))
        draft.replace(self._path(result.target))

    def _path(self, target: str) -> Path:
        return self._folder / f"{target.replace(':', '.')}.json"
