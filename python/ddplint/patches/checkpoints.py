"""Lets a distributed checkpoint be saved when only some ranks are run, and so only their shards exist."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from ddplint.explore.protocol import Layout
from ddplint.patches import registry

_PLANNER = "torch.distributed.checkpoint.default_planner"


def install(get_layout: Callable[[], Layout | None]) -> None:
    def plan(create: Any, planner: Any, /, all_plans: list[Any]) -> Any:
        """A rank that is not run sends a copy of another's plan, and could be told to write for both."""
        if (layout := get_layout()) and len(all_plans) == layout.size:
            all_plans = [
                each if rank in layout.ranks else dataclasses.replace(each, items=[])
                for rank, each in enumerate(all_plans)
            ]
        return create(planner, all_plans)

    def validate(check: Any, global_plan: list[Any], metadata: Any) -> Any:
        """Releases differ in what they return for a valid plan, so an empty one is checked in its place."""
        if (layout := get_layout()) and len(layout.ranks) < layout.size:
            return check([], dataclasses.replace(metadata, state_dict_metadata={}))
        return check(global_plan, metadata)

    reason = "the shards of the ranks that are not run are missing"
    registry.wrap(f"{_PLANNER}:DefaultSavePlanner.create_global_plan", plan, reason)
    registry.wrap(f"{_PLANNER}:_validate_global_plan", validate, reason)
