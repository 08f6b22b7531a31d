"""Finds the branch that kept an attribute from being used, from the lines that ran and the source."""

from __future__ import annotations

import ast
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ddplint.explore.protocol import Owner
from ddplint.observe.branches import frame_of, header, lines_of, parse
from ddplint.observe.sites import Frame

MAX_CALL_DEPTH = 3
_EXITS = (ast.Return, ast.Continue, ast.Break)
_Mention = tuple[ast.Attribute, tuple[ast.AST, ...]]
"""With the nodes around it, outermost first."""


class Guard(NamedTuple):
    test: Frame
    mention: Frame


class GuardFinder:
    def __init__(self, executed: dict[str, set[int]]) -> None:
        self.executed = executed

    def find(self, owner: Owner, attribute: str, depth: int = 0) -> Guard | None:
        for file, method in _methods(owner):
            ran = self.executed.get(file, set())
            for mention, parents in _mentions(method).get(attribute, ()):
                place = frame_of(file, mention, method.name)
                if any(line in ran for line in lines_of(method.body[0], method)):
                    if test := _blocking_test(mention, parents, ran):
                        return Guard(frame_of(file, test, method.name), place)
                # The method never ran, so look for what kept it from being called.
                elif depth < MAX_CALL_DEPTH and (outer := self.find(owner, method.name, depth + 1)):
                    return Guard(outer.test, place)
        return None


def _methods(owner: Owner) -> Iterator[tuple[str, ast.FunctionDef]]:
    return (
        (file, method) for file, name in owner.classes for method in _methods_by_class(file).get(name, ())
    )


@functools.cache
def _methods_by_class(file: str) -> dict[str, list[ast.FunctionDef]]:
    found: dict[str, list[ast.FunctionDef]] = defaultdict(list)
    pending: list[ast.AST] = [parse(file)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.ClassDef):
            methods = (item for item in node.body if isinstance(item, ast.FunctionDef))
            found[node.name] += (method for method in methods if method.name != "__init__")
        pending += (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt))
    return found


@functools.cache
def _mentions(method: ast.FunctionDef) -> dict[str, list[_Mention]]:
    """Each `self.attribute` in it, by attribute."""
    found: dict[str, list[_Mention]] = defaultdict(list)

    def visit(node: ast.AST, parents: tuple[ast.AST, ...]) -> None:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
            found[node.attr].append((node, parents))
        for child in ast.iter_child_nodes(node):
            visit(child, (*parents, node))

    visit(method, ())
    return found


def _blocking_test(mention: ast.expr, parents: tuple[ast.AST, ...], ran: set[int]) -> ast.expr | None:
    def has_run(node: ast.stmt) -> bool:
        return any(line in ran for line in lines_of(node, node))

    for parent, child in zip(parents, (*parents[1:], mention), strict=True):
        if isinstance(child, ast.stmt) and not has_run(child):
            block = next(b for _, b in ast.iter_fields(parent) if isinstance(b, list) and child in b)
            for earlier in reversed(block[: block.index(child)]):
                if isinstance(earlier, ast.If) and any(
                    isinstance(inner, _EXITS) and inner.lineno in ran for inner in ast.walk(earlier)
                ):
                    return earlier.test
            return header(parent) if isinstance(parent, (ast.If, ast.For, ast.While)) else None
        if isinstance(parent, ast.IfExp) and child is not parent.test:
            return parent.test
    return None
