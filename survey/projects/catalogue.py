"""Reads the commands to survey. The top of catalogue.toml explains their fields."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import tomllib


@dataclass(frozen=True)
class Project:
    name: str
    arguments: str
    floor: str
    repository: str = ""
    commit: str = ""
    folder: str = ""
    start_in: str = ""
    packages: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)


def read(path: Path) -> dict[str, Project]:
    return {name: Project(name, **fields) for name, fields in tomllib.loads(path.read_text()).items()}
