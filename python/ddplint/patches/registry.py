"""Patches a module when, and only if, the script imports it."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

Patch = Callable[[Any], object]


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.pending: dict[str, list[Patch]] = {}
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.pending or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                for patch in self.pending[name]:
                    patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


_finder = _Finder()


def on_import(name: str, patch: Patch) -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.pending.setdefault(name, []).append(patch)
    if name in sys.modules:
        patch(sys.modules[name])


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route calls of `owner.name` through `wrapper(original, *args, **kwargs)`."""
    original = getattr(owner, name)
    setattr(
        owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    )
