"""Imports, once for all targets, the well-known libraries that their files begin by importing."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.machinery
import os

from ddplint.observe.branches import parse
from ddplint.patches.torch_private import COMPILER, SLOW_IMPORTS
from ddplint.programs.job import split_target
from ddplint.programs.library import request

SHARED_LIBRARIES = {
    "accelerate", "diffusers", "einops", "lightning", "open_clip", "peft", "pytorch_lightning", "timm",
    "torch", "torchvision", "transformers",
}  # fmt: skip
"""Any other package might patch torch on import, which must not reach another target."""
_LIBRARY_CORES = {"hf": "transformers.modeling_layers", "timm": "timm", "torchvision": "torchvision"}


def preload(targets: list[str]) -> None:
    files = [place for place, _ in map(split_target, targets) if os.path.isfile(place)]
    folders = [os.getcwd(), *(os.path.dirname(os.path.abspath(file)) for file in files)]
    # The user's own copy of a library, beside their job, wins over the installed one.
    shared = {
        name for name in SHARED_LIBRARIES if not importlib.machinery.PathFinder.find_spec(name, folders)
    }
    for library in {target.partition(":")[0] for target in targets if request.is_library_target(target)}:
        with contextlib.suppress(Exception):
            importlib.import_module(_LIBRARY_CORES[library])
    for name in sorted({name for file in files for name in _names_in(parse(file))} & SLOW_IMPORTS.keys()):
        importlib.import_module(SLOW_IMPORTS[name])
    for file in files:
        for statement in parse(file).body:
            if isinstance(statement, ast.Import):
                wanted: list[tuple[str, list[str]]] = [(alias.name, []) for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom) and not statement.level:
                wanted = [(statement.module or "", [alias.name for alias in statement.names])]
            elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                continue
            else:
                break  # Code that runs first may set what a later import reads.
            for module, names in wanted:
                if module.partition(".")[0] in shared:
                    with contextlib.suppress(Exception):  # The job's own import will report it.
                        imported = importlib.import_module(module)
                        for name in names:
                            getattr(imported, name, None)


def preload_sharding(strategies: set[str]) -> None:
    """Of the `--strategy` of each job. The libraries take seconds, which every rank would spend again."""
    for strategy in filter(None, strategies):
        with contextlib.suppress(ImportError):  # The job will report it.
            importlib.import_module(COMPILER)
            importlib.import_module("deepspeed" if strategy.startswith("zero") else "torch.distributed.fsdp")


def _names_in(tree: ast.Module) -> set[str]:
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(tree)}
