"""Finds the installed modules that a program imports before it does anything else, without running it."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from ddplint.observe.sites import is_library, is_stdlib

_HARMLESS_CALLS = {
    "TypeVar", "abstractmethod", "classmethod", "dataclass", "field", "getLogger", "get_logger", "no_grad",
    "property", "staticmethod",
}  # fmt: skip
_NOT_ON_IMPORT = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


class Import(NamedTuple):
    module: str
    name: str = ""
    """As in `from module import name`, at which a lazy library does its real work."""

    @property
    def library(self) -> str:
        return self.module.partition(".")[0]

    def run(self) -> None:
        __import__(self.module, fromlist=[self.name] if self.name else [])


class _CannotFollow(Exception):
    """What the program does here may change what a later import does."""


def of_file(file: str) -> list[Import]:
    """In order, and through the user's own modules, as `sys.path` finds them."""
    return _until_lost(_in_file(file, "", set(), is_main=True))


def of_module(name: str) -> list[Import]:
    """As for `python -m`."""
    return _until_lost(_through(Import(name, "__main__"), set(), main=name))


def still_lead(before: list[Import], now: list[Import]) -> bool:
    """Whether a program that begins with `now` would come to the same if `before` had been run for it."""
    earlier, later = (list(dict.fromkeys(each.library for each in imports)) for imports in (before, now))
    return set(before) <= set(now) and later[: len(earlier)] == earlier


def imports_in(statement: ast.stmt, package: str = "") -> list[Import]:
    """Raises ImportError for a relative one that leads out of `package`."""
    if isinstance(statement, ast.ImportFrom):
        module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
        return [Import(module, alias.name) for alias in statement.names]
    return [Import(alias.name) for alias in statement.names] if isinstance(statement, ast.Import) else []


def is_installed_module(name: str) -> bool:
    spec = _find_top(name.partition(".")[0])
    return spec is not None and is_library(_place_of(spec))


def _until_lost(imports: Iterator[Import]) -> list[Import]:
    found = []
    with contextlib.suppress(_CannotFollow, ImportError, OSError, SyntaxError, ValueError, RecursionError):
        for each in imports:
            found.append(each)
    return found


def _in_file(file: str, package: str, seen: set[str], is_main: bool) -> Iterator[Import]:
    for statement in ast.parse(Path(file).read_bytes()).body:
        if imports := imports_in(statement, package):
            for each in imports:
                yield from _through(each, seen)
        elif not (_is_harmless(statement) or (not is_main and _is_skipped_on_import(statement))):
            raise _CannotFollow


def _through(wanted: Import, seen: set[str], main: str = "") -> Iterator[Import]:
    spec = _find_top(wanted.library)
    if spec is None:
        raise _CannotFollow
    if is_library(_place_of(spec)):
        yield wanted
    elif not is_stdlib(_place_of(spec)):
        for each in _chain(spec, [*wanted.module.split(".")[1:], wanted.name]):
            if each.origin and each.name not in seen:
                seen.add(each.name)
                is_main = each.name in (main, f"{main}.__main__")
                yield from _in_file(each.origin, each.parent or "", seen, is_main)


def _chain(spec: ModuleSpec | None, parts: list[str]) -> Iterator[ModuleSpec]:
    """A package and the modules below it. The last of `parts` may be no module's name."""
    name = spec.name if spec else ""
    for part in (*parts, ""):
        if spec is None:
            return
        # Asked by its last name alone, since a namespace package would look for its imported parent.
        spec.name, folders, name = name, list(spec.submodule_search_locations or ()), f"{name}.{part}"
        yield spec
        spec = PathFinder.find_spec(part, folders) if part and folders else None


def _find_top(name: str) -> ModuleSpec | None:
    """The path comes first, so that a new file of the user's shows even if it hides an imported library."""
    on_path = None if name in sys.builtin_module_names else PathFinder.find_spec(name)
    return on_path if on_path and on_path.origin else importlib.util.find_spec(name)


def _place_of(spec: ModuleSpec) -> str:
    if spec.has_location and spec.origin:
        return spec.origin
    return next(iter(spec.submodule_search_locations or ()), "<built in>")


def _is_skipped_on_import(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and not statement.orelse
        and ast.unparse(statement.test) in _NOT_ON_IMPORT
    )


def _is_harmless(node: ast.AST) -> bool:
    """Whether it only gives names to things."""
    parts = list(ast.iter_child_nodes(node))
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            if not all(isinstance(each, ast.Call) or _may_call(each) for each in node.decorator_list):
                return False
            if not isinstance(node, ast.ClassDef):
                parts = [part for part in parts if part not in node.body]
        case ast.Call(function) if not _may_call(function):
            return False
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return False
        case ast.stmt() if not isinstance(node, (ast.Assign, ast.AnnAssign, ast.Expr, ast.Pass)):
            return False
    return all(map(_is_harmless, parts))


def _may_call(function: ast.expr) -> bool:
    return (getattr(function, "id", "") or getattr(function, "attr", "")) in _HARMLESS_CALLS
