"""A file's syntax tree as a flat list, parents first, with positions in the file's own bytes."""

from __future__ import annotations

import ast
import codecs
import io
import itertools
import tokenize
from typing import Any

_NAME_FIELDS = ("id", "attr", "asname", "name", "arg")


def _name(node: ast.AST) -> str:
    if isinstance(node, ast.Constant):
        return ascii(node.value) if isinstance(node.value, (str, bool, type(None))) else ""
    if isinstance(node, (ast.BinOp, ast.UnaryOp)):
        return type(node.op).__name__
    names = (getattr(node, field, None) for field in _NAME_FIELDS)
    return next((name for name in names if isinstance(name, str)), "")


def describe(source: bytes) -> list[dict[str, Any]]:
    encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0].removesuffix("-sig")
    lines = source.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    starts = list(itertools.accumulate(map(len, lines), initial=len(source) - sum(map(len, lines))))

    def offset(line: int, column: int) -> int:
        """`ast` counts columns in UTF-8, whatever the file's encoding."""
        before = lines[line - 1].decode(encoding).encode()[:column].decode(errors="ignore")
        return starts[line - 1] + len(before.encode(encoding))

    nodes: list[dict[str, Any]] = [{"kind": "Module", "parent": -1, "end": len(source)}]

    def visit(node: Any, parent: int) -> None:
        for field, value in ast.iter_fields(node):
            for child in value if isinstance(value, list) else [value]:
                if hasattr(child, "end_lineno"):
                    nodes.append(
                        {
                            "kind": type(child).__name__,
                            "field": field,
                            "name": _name(child),
                            "parent": parent,
                            "statement": isinstance(child, ast.stmt),
                            "line": child.lineno,
                            "column": child.col_offset + 1,
                            "last_line": child.end_lineno,
                            "begin": offset(child.lineno, child.col_offset),
                            "end": offset(child.end_lineno, child.end_col_offset),
                        }
                    )
                    visit(child, len(nodes) - 1)
                elif isinstance(child, ast.AST):  # It has no position, so its children move up.
                    visit(child, parent)

    visit(ast.parse(source), 0)
    return nodes
