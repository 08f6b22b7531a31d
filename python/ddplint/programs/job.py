"""Loads a target's job function, and checks what it returns."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from ddplint.explore.protocol import Job
from ddplint.job_error import JobError
from ddplint.observe import outputs
from ddplint.programs import library
from ddplint.programs.library import request

Step = Callable[[nn.Module], Any]


def split_target(target: str) -> tuple[str, str]:
    """The file or module, and the function's name."""
    place, colon, function = target.rpartition(":")
    return (place, function) if colon and not os.path.exists(target) else (target, "job")


def _import(place: str) -> ModuleType:
    if not os.path.isfile(place):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(place)
    path = Path(place).absolute()
    sys.path[:0] = [str(path.parent), os.getcwd()]
    # A package's own file is imported under its full name, so that relative imports work.
    parts, root = [path.stem], path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        parts, root = [root.name, *parts], root.parent
    if len(parts) > 1:
        sys.path.append(str(root))
    name = ".".join(parts)
    name = f"ddplint_job_{name}" if name in sys.modules else name
    spec = importlib.util.spec_from_loader(name, importlib.machinery.SourceFileLoader(name, str(path)))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(job: Job, before_call: Callable[[], None]) -> tuple[nn.Module, Step]:
    place, name = split_target(job.target)
    sys.argv = [place]
    if request.is_library_target(job.target):
        function: Any = functools.partial(library.job, request.parse(job.target))
    else:
        function = getattr(_import(place), name, None)
    if not callable(function):
        raise JobError(
            f"{place} has no function `{name}`; define `def {name}(): return model, step`, "
            f"or name another as {place}:FUNCTION"
        )
    before_call()
    result = function()
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and isinstance(result[0], nn.Module)):
        kinds = ", ".join(type(part).__name__ for part in result) if isinstance(result, tuple) else ""
        raise JobError(
            f"`{name}()` returned {f'({kinds})' if kinds else type(result).__name__}; "
            "it must return (model, step) or (model, example_inputs), with a torch.nn.Module first"
        )
    model, second = result
    return model, second if callable(second) else step_on(second, job.loss)


def step_on(inputs: Any, picked: tuple[str, ...]) -> Step:
    def step(wrapper: nn.Module) -> torch.Tensor | None:
        if isinstance(inputs, Mapping):
            output = wrapper(**inputs)
        else:
            output = wrapper(*inputs) if isinstance(inputs, tuple) else wrapper(inputs)
        found = [each for each in outputs.find(output) if each.tensor.is_floating_point()]
        for name in picked:
            if not any(_is_under(each.path, name) for each in found):
                paths = ", ".join(each.path or "the tensor itself" for each in found)
                raise JobError(f"--loss {name} matches no floating output; the outputs are: {paths}")
        terms = [
            each.tensor.sum()
            for each in found
            if each.tensor.requires_grad
            and (not picked or any(_is_under(each.path, name) for name in picked))
        ]
        if not terms:
            raise JobError("no output that counts as loss requires grad, so there is nothing to train")
        return sum(terms[1:], terms[0])

    return step


def _is_under(path: str, name: str) -> bool:
    steps, wanted = (re.findall(r"[^.\[\]'\"]+", text) for text in (path, name))
    return steps[: len(wanted)] == wanted
