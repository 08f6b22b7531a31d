"""Serves stand-ins under the names of CUDA-only packages, whether or not those are installed."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.metadata
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ddplint.patches import flash_attention, quantized, xformers

_LISTED_FLASH_ATTENTION = "flash_attn_stand_in"
"""transformers raises unless some distribution provides it, and would prefer it under its real name."""


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str, package: str, version: str) -> None:
        self._files = {"METADATA": f"Name: {name}\nVersion: {version}\n", "top_level.txt": package}

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(path)


class _Packages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, modules: dict[str, dict[str, Any]]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name in self._modules else None

    def exec_module(self, module: Any) -> None:
        vars(module).update(self._modules[module.__name__])
        for name in self._modules:
            if name.rpartition(".")[0] == module.__name__:
                importlib.import_module(name)

    def find_distributions(self, context: Any) -> Iterator[_Distribution]:
        name = (context.name or "").replace("-", "_")
        if name in self._modules:
            yield _Distribution(name, name, self._modules[name]["__version__"])
        elif name in ("", _LISTED_FLASH_ATTENTION):
            yield _Distribution(
                _LISTED_FLASH_ATTENTION, "flash_attn", self._modules["flash_attn"]["__version__"]
            )


def install(note: Callable[[str], None]) -> None:
    sys.meta_path.insert(
        0, _Packages({**flash_attention.modules(note), **quantized.modules(note), **xformers.modules(note)})
    )
