"""Lists operators by their exact names, so that a test can tell when torch has dropped one.

A name stands for all overloads. An aten operator is written `add_`, any other `namespace::name`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

REGISTERED: set[str] = set()
"""Every name in any list or table. It is complete once `dispatch_mode` is imported."""
ADDED_IN = {"_grouped_mm": "2.8"}
"""The registered names that the oldest supported torch lacks."""


def table(rows: Mapping[str, T]) -> dict[str, T]:
    """Give each operator the value of its row. A row's key holds names, separated by white space."""
    found: dict[str, T] = {}
    for row, value in rows.items():
        for name in row.split():
            if name in found:
                raise ValueError(f"the operator {name} is registered twice")
            found[name] = value
    REGISTERED.update(found)
    return found


def named(names: str) -> frozenset[str]:
    return frozenset(table({names: None}))
