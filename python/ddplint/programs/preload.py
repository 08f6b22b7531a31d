"""Imports, once for all targets, the well-known libraries that their files begin by importing."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.machinery
import itertools
import os
import sys

from ddplint.observe.branches import parse
from ddplint.patches.torch_private import COMPILER, SLOW_IMPORTS
from ddplint.programs import leading_imports
from ddplint.programs.job import split_target
from ddplint.programs.leading_imports import Import
from ddplint.programs.library import request

SHARED_LIBRARIES = {
    "accelerate", "diffusers", "einops", "lightning", "open_clip", "peft", "pytorch_lightning", "timm",
    "torch", "torchvision", "transformers",
}  # fmt: skip
"""Any other package might patch torch on import, which must not reach another target."""
_HARMLESS_LIBRARIES = SHARED_LIBRARIES | {"numpy", "PIL", "scipy", "tqdm", "typing_extensions", "yaml"}
_LIBRARY_CORES = {"hf": "transformers.modeling_layers", "timm": "timm", "torchvision": "torchvision"}


def preload(targets: list[str]) -> None:
    import_all(_shared_imports(targets))


def import_all(imports: list[Import]) -> None:
    for each in imports:
        with contextlib.suppress(Exception):  # The job's own import will report it.
            each.run()


def _shared_imports(targets: list[str]) -> list[Import]:
    files = [place for place, _ in map(split_target, targets) if os.path.isfile(place)]
    folders = [os.getcwd(), *(os.path.dirname(os.path.abspath(file)) for file in files)]
    # The user's own copy of a library, beside their job, wins over the installed one.
    shared = {
        name for name in SHARED_LIBRARIES if not importlib.machinery.PathFinder.find_spec(name, folders)
    }
    libraries = {target.partition(":")[0] for target in targets if request.is_library_target(target)}
    slow = {name for file in files for name in _names_in(parse(file))} & SLOW_IMPORTS.keys()
    imports = [Import(_LIBRARY_CORES[library]) for library in sorted(libraries)]
    imports += [Import(SLOW_IMPORTS[name]) for name in sorted(slow)]
    for file in files:
        for statement in parse(file).body:
            if isinstance(statement, ast.Import) or (
                isinstance(statement, ast.ImportFrom) and not statement.level
            ):
                imports += [each for each in leading_imports.imports_in(statement) if each.library in shared]
            elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
                break  # Code that runs first may set what a later import reads.
    return imports


def imports_ahead(targets: list[str]) -> list[Import]:
    """Also those in the user's own modules, of the libraries that every job begins with. Call in a fork."""
    path, of_jobs = sys.path[:], []
    for place, _ in map(split_target, targets):
        is_file = os.path.isfile(place)
        sys.path[:] = [*([os.path.dirname(os.path.abspath(place))] if is_file else []), os.getcwd(), *path]
        found = leading_imports.of_file(place) if is_file else leading_imports.of_module(place)
        of_jobs.append(list(itertools.takewhile(lambda each: each.library in _HARMLESS_LIBRARIES, found)))
    common = SHARED_LIBRARIES.intersection(*({each.library for each in found} for found in of_jobs))
    return [
        *_shared_imports(targets),
        *(each for found in of_jobs for each in found if each.library in common),
    ]


def preload_sharding(strategies: set[str]) -> None:
    """Of the `--strategy` of each job. The libraries take seconds, which every rank would spend again."""
    for strategy in filter(None, strategies):
        with contextlib.suppress(ImportError):  # The job will report it.
            importlib.import_module(COMPILER)
            importlib.import_module("deepspeed" if strategy.startswith("zero") else "torch.distributed.fsdp")


def _names_in(tree: ast.Module) -> set[str]:
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(tree)}
