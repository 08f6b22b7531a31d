"""A library target, taken apart."""

from __future__ import annotations

import argparse
import ast
import difflib
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from ddplint.job_error import JobError

LIBRARIES = ("hf", "timm", "torchvision")


@dataclass(frozen=True)
class Request:
    library: str
    name: str
    task: str | None
    gradient_checkpointing: bool
    freeze: list[str]
    overrides: dict[str, Any]
    batch_size: int
    length: int


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise JobError(message)


def is_library_target(target: str) -> bool:
    return ":" in target and target.partition(":")[0] in LIBRARIES


def parse(target: str) -> Request:
    head, separator, options = target.partition(" --")
    library, _, name = head.partition(":")
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--task")
    parser.add_argument("--gradient-checkpointing", action="store_true")
    parser.add_argument("--freeze", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--length", type=int, default=128)
    given = vars(parser.parse_args(shlex.split(separator + options)))
    overrides = dict(map(_override, given.pop("set")))
    return Request(library, name, overrides=overrides, **given)


def _override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise JobError(f"--set takes KEY=VALUE, not {text}")
    try:
        return key, ast.literal_eval({"true": "True", "false": "False", "null": "None"}.get(value, value))
    except (ValueError, SyntaxError):
        return key, value


def unknown(what: str, name: str, known: Iterable[str]) -> JobError:
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return JobError(f"`{name}` is not {what}" + (f"; did you mean `{nearest[0]}`?" if nearest else ""))
