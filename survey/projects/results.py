"""What a command gave, its file, and how it differs from the last time."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Result:
    verdict: str
    """Under the job's own setting: `ok`, `may_fail`, `fails` or `unknown`; else `error`."""
    exit_code: int
    rules: list[str]
    cpu_seconds: float
    floor_seconds: float | None
    ratio: float | None
    checkout: str
    """How the checkout differs from the pinned commit, if it does."""

    def __str__(self) -> str:
        floor = f"{self.ratio} x the floor of {self.floor_seconds}" if self.ratio else "the floor failed"
        parts = [self.verdict, f"exit {self.exit_code}", *self.rules, f"{self.cpu_seconds} CPU s", floor]
        return ", ".join(filter(None, [*parts, self.checkout]))


def changes(last: Result, now: Result) -> list[str]:
    found = [f"the verdict was {last.verdict} and is {now.verdict}"] if last.verdict != now.verdict else []
    found += [f"new finding {rule}" for rule in now.rules if rule not in last.rules]
    return found + [f"lost finding {rule}" for rule in last.rules if rule not in now.rules]


def load(path: Path) -> dict[str, Result]:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {name: Result(**fields) for name, fields in saved.items()}


def save(path: Path, name: str, result: Result) -> None:
    """Keeps the other commands' results. One line each, so that a diff names the command."""
    everything = sorted((load(path) | {name: result}).items())
    lines = [f" {json.dumps(key)}: {json.dumps(dataclasses.asdict(each))}" for key, each in everything]
    draft = path.with_suffix(".draft")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(path)
