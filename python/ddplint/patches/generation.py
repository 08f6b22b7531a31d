"""Ends transformers' `generate` after a few tokens. Each further one would repeat the same forward."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ddplint.patches import registry

MIN_TOKENS, RESIDUES = 4, 4
"""The length is kept modulo the second figure, so that ranks that ask for different lengths still differ."""


def install(note: Callable[[str], None]) -> None:
    def is_done(check: Any, criterion: Any, /, input_ids: Any, *args: Any, **kwargs: Any) -> Any:
        length = input_ids.shape[-1]
        if (left := criterion.max_length - length) >= MIN_TOKENS + RESIDUES:
            criterion.max_length = length + MIN_TOKENS + left % RESIDUES
            note("text generation was ended after a few tokens")
        return check(criterion, input_ids, *args, **kwargs)

    name = "transformers.generation.stopping_criteria:MaxLengthCriteria.__call__"
    registry.wrap(name, is_done, "a long generation is cut short", optional=True)
