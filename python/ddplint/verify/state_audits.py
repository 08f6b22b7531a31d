"""Compares the digests of state that the ranks post: see `states.py`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ddplint.verify.channel import Message


@dataclass
class _Audit:
    is_whole: bool
    step: int = 0
    ranks: int = 0
    digests: dict[str, int] = field(default_factory=dict)
    differing: dict[str, bool] = field(default_factory=dict)
    """By name, whether it is a weight."""


class StateAudits:
    def __init__(self) -> None:
        self._by_label: dict[str, _Audit] = {}

    def note(self, message: Message, step: int) -> None:
        audit = self._by_label.setdefault(message["label"], _Audit(message["is_whole"]))
        audit.step, audit.ranks = max(audit.step, step), audit.ranks + 1
        for row in message["rows"]:
            if audit.digests.setdefault(row["key"], row["digest"]) != row["digest"]:
                audit.differing[row["name"]] = row["is_weight"]

    def account(self) -> list[dict[str, Any]]:
        return [
            {
                "step": audit.step,
                "weights": [name for name, is_weight in audit.differing.items() if is_weight],
                "others": [name for name, is_weight in audit.differing.items() if not is_weight],
            }
            for audit in self._by_label.values()
            if audit.ranks > 1 and (audit.is_whole or audit.differing)
        ]
