"""Finds where a source file takes a decision by the clock, entropy or the state of the machine.

Nearly every script reads the clock, to time its steps or to name its output, and that changes no verdict.
So values are followed to the tests that they reach, by name, within the file.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_CALENDARS = {
    "time",
    "time_ns",
    "now",
    "utcnow",
    "today",
    "localtime",
    "gmtime",
    "strftime",
    "ctime",
    "asctime",
}
_SOURCES = _CALENDARS - {"strftime", "ctime", "asctime"} | {
    "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "clock_gettime", "urandom", "getrandom",
    "getpid", "getppid", "getloadavg", "disk_usage", "statvfs", "virtual_memory", "getatime",
}  # fmt: skip
_KEEP_VALUE = {"int", "float", "bool", "round", "abs", "min", "max", "divmod", "floor", "ceil"}
_MAKE_TEXT = {"strftime", "isoformat", "hex"}
_KERNEL_FOLDERS = ("/proc/", "/sys/")


class Use(NamedTuple):
    decides: int = 0
    """The first line that does, if any."""
    tells_date: bool = False


def use_in(file: str) -> Use:
    try:
        nodes = list(ast.walk(ast.parse(Path(file).read_bytes())))
    except (OSError, SyntaxError, ValueError):  # The script cannot have run it either.
        return Use()
    called = {_name(node.func) for node in nodes if isinstance(node, ast.Call)}
    lines = [
        node.lineno
        for node in nodes
        if isinstance(node, ast.Constant) and str(node.value).startswith(_KERNEL_FOLDERS)
    ]
    if called & (_SOURCES | _CALENDARS):
        flows, names = list(_flows(nodes)), set[str]()
        while more := {name for name, value in flows if name not in names and _varies(value, names)}:
            names |= more
        lines += [test.lineno for test in _tests(nodes) if _varies(test, names) or _formats_time(test)]
    return Use(min(lines, default=0), bool(called & _CALENDARS))


def _name(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")


def _flows(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Each name with a value that it gets. A function's name gets what it returns."""
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Assign):
            yield from ((_name(target), node.value) for target in node.targets if _name(target))
        elif (
            isinstance(node, (ast.AnnAssign, ast.AugAssign, ast.NamedExpr))
            and node.value
            and _name(node.target)
        ):
            yield _name(node.target), node.value
        elif isinstance(node, ast.FunctionDef):
            returns = (each for each in ast.walk(node) if isinstance(each, ast.Return))
            yield from ((node.name, each.value) for each in returns if each.value)
        elif isinstance(node, ast.Call) and (function := functions.get(_name(node.func))):
            parameters = (each.arg for each in function.args.args if each.arg != "self")
            yield from zip(parameters, node.args, strict=False)
            yield from ((keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg)


def _tests(nodes: list[ast.AST]) -> Iterator[ast.expr]:
    for node in nodes:
        if isinstance(node, (ast.If, ast.IfExp, ast.While)):
            yield node.test
        elif isinstance(node, ast.Compare):
            yield node
        elif isinstance(node, ast.Subscript):
            yield node.slice


def _formats_time(test: ast.expr) -> bool:
    return any(_name(node) == "strftime" for node in ast.walk(test))


def _varies(node: ast.AST, names: set[str]) -> bool:
    if isinstance(node, ast.Call):
        name = _name(node.func)
        if name in _KEEP_VALUE:
            return any(_varies(argument, names) for argument in node.args)
        return name in _SOURCES or (name not in _MAKE_TEXT and _varies(node.func, names))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):  # Two readings give a duration.
        return _varies(node.left, names) != _varies(node.right, names)
    if isinstance(node, ast.JoinedStr):
        return False
    return _name(node) in names or any(_varies(child, names) for child in ast.iter_child_nodes(node))
