"""Which models are outside the survey. One that only ddplint fails on is not: it has no verdict."""

from __future__ import annotations

import re
from typing import Any

import torch

from ddplint.programs.library import hugging_face
from ddplint.programs.library.hugging_face import configuration, heads, weaving
from ddplint.programs.library.request import parse
from survey import shrinking
from survey.commands import without_folders
from survey.results import MISSING_PACKAGE, Result

NO_CLASS = "no model class of its own"
NO_LOSS = "no training loss"
NO_CONFIGURATION = "no default configuration"
CANNOT_BUILD = "the default configuration cannot be built in plain torch"
CANNOT_RUN = "the default configuration cannot run in plain torch"
_PACKAGE = re.compile(r"requires the (\w+) library|No module named '(\w+)")


def before_check(target: str) -> Result | None:
    if not target.startswith("hf:"):
        return None
    try:
        config = configuration.load(parse(target))
    except Exception as error:
        return _missing_package(target, f"ImportError {error}") or _skip(target, NO_CONFIGURATION, error)
    try:
        if (head := heads.default(config)) is None:
            return Result(target, "skipped", NO_CLASS)
        return None if head.has_loss else Result(target, "skipped", NO_LOSS)
    except ImportError as error:
        return _missing_package(target, f"ImportError {error}")


def after_error(result: Result) -> Result | None:
    target, said = result.target, f"{result.reason}\n{result.detail}"
    if not target.startswith("hf:"):
        return _missing_package(target, said)
    if hugging_face.NO_LOSS in result.reason:
        return Result(target, "skipped", NO_LOSS, result.reason)
    if weaving.INCONSISTENT in result.reason:
        return Result(target, "skipped", CANNOT_RUN, result.reason)
    for reason, attempt in ((CANNOT_BUILD, _build), (CANNOT_RUN, _run_on_text)):
        try:
            attempt(target)
        except Exception as error:
            # Any other error may come from how it was tried here.
            if _headline(error) in said:
                return _missing_package(target, said) or _skip(target, reason, error)
    return _missing_package(target, said)


def _missing_package(target: str, said: str) -> Result | None:
    found = _PACKAGE.search(said) if re.search("ImportError|ModuleNotFoundError", said) else None
    return Result(target, "skipped", MISSING_PACKAGE, found[1] or found[2]) if found else None


def _skip(target: str, reason: str, error: Exception) -> Result:
    return Result(target, "skipped", reason, _headline(error))


def _headline(error: Exception) -> str:
    return without_folders(f"{type(error).__name__}: {error}".strip().splitlines()[0])


def _build(target: str) -> Any:
    config = configuration.load(parse(target))
    with torch.device("meta"):
        return heads.choose(config, None).build(config)


def _run_on_text(target: str) -> None:
    """Tokens alone are inputs that cannot be wrong. The weights are memory that is never written."""
    changes = shrinking.shallow(configuration.load(parse(target)))
    model = _build(shrinking.with_changes(target, changes))
    if model.main_input_name == "input_ids" and not hasattr(model.config, "num_codebooks"):
        tokens = torch.full((1, 4), 5)
        with torch.no_grad():
            model.to_empty(device="cpu")(input_ids=tokens, labels=tokens, use_cache=False)
