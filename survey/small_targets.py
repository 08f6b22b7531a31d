"""For each model, the targets that are small enough to verify on a CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from ddplint.programs import library
from ddplint.programs.library.hugging_face import configuration, heads
from ddplint.programs.library.request import parse
from survey import shrinking
from survey.results import Result

_MAX_PARAMETERS = 12_000_000
_MAX_PARAMETERS_OF_FAILURE = 130_000_000
"""A false alarm would be published, so it is worth a longer run."""
_TOKENS = 16


def small_targets(result: Result) -> list[str]:
    """The cheapest first."""
    limit = _MAX_PARAMETERS_OF_FAILURE if result.is_failure else _MAX_PARAMETERS
    targets = []
    for target in dict.fromkeys(_variants(result.target)):
        with contextlib.suppress(Exception):  # Not every model survives shrinking.
            if _count_parameters(target) <= limit:
                targets.append(target)
    return targets


def _variants(target: str) -> Iterator[str]:
    if not target.startswith("hf:"):
        yield target
        return
    config = configuration.load(parse(target))
    for changes in (shrinking.narrow(config), shrinking.shallow(config), {}):
        yield shrinking.with_changes(f"{target} --length={_TOKENS}", changes)


def _count_parameters(target: str) -> int:
    request = parse(target)
    with torch.device("meta"):
        if request.library == "hf":
            config = configuration.load(request)
            model = heads.choose(config, None).build(config)
        else:
            model, _ = library.job(request)
    return sum(parameter.numel() for parameter in model.parameters())
