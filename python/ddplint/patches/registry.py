"""The one table of the names that ddplint replaces, each with its reason.

A name is spelled `module:attribute.path`, and is replaced when its module is imported, if ever.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_ABSENT = object()


@dataclass
class Row:
    name: str
    reason: str
    make: Callable[[Any], Any]
    """Gets what the name holds, and returns its replacement."""
    is_optional: bool = False
    """Some supported release lacks it, and needs no replacement then."""
    is_missing: bool = False
    undo: Callable[[], None] = lambda: None


ROWS: list[Row] = []


def patch(name: str, make: Callable[[Any], Any], reason: str, optional: bool = False) -> None:
    row = Row(name, reason, make, optional)
    ROWS.append(row)
    _on_import(name.partition(":")[0], functools.partial(_apply, row))


def replace(name: str, value: Any, reason: str, optional: bool = False) -> None:
    patch(name, lambda _: value, reason, optional)


def wrap(
    name: str, wrapper: Callable[..., Any], reason: str, optional: bool = False, binds: bool = True
) -> None:
    """A built-in function that a class keeps gets no `self`; without `binds`, nor does its replacement."""

    def make(original: Any) -> Any:
        call = routed(wrapper, original)
        return call if binds else staticmethod(call)

    patch(name, make, reason, optional)


def routed(wrapper: Callable[..., Any], original: Any) -> Any:
    """A function whose calls go to `wrapper(original, *args, **kwargs)`."""

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return call


def missing() -> list[Row]:
    """The rows whose module has been imported, and lacks the name."""
    return [row for row in ROWS if row.is_missing and not row.is_optional]


def undo() -> None:
    """Put every name back as it was."""
    for row in reversed(ROWS):
        row.undo()


def _apply(row: Row, module: Any) -> None:
    *path, last = row.name.partition(":")[2].split(".")
    owner = functools.reduce(lambda outer, part: getattr(outer, part, _ABSENT), path, module)
    # A class is asked without its descriptors, so that a property or a classmethod stays one.
    original = (inspect.getattr_static if isinstance(owner, type) else getattr)(owner, last, _ABSENT)
    row.is_missing = original is _ABSENT
    if not row.is_missing:
        replacement = row.make(original)
        if inspect.isfunction(replacement) and inspect.isfunction(original) and replacement is not original:
            # TorchScript compiles a function from its source, and asks for this in its place.
            vars(replacement).setdefault("__prepare_scriptable__", lambda: original)
        setattr(owner, last, replacement)
        row.undo = functools.partial(setattr, owner, last, original)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.pending: dict[str, list[Callable[[Any], object]]] = {}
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
                for callback in self.pending[name]:
                    callback(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


_finder = _Finder()


def _on_import(name: str, callback: Callable[[Any], object]) -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.pending.setdefault(name, []).append(callback)
    if name in sys.modules:
        callback(sys.modules[name])
