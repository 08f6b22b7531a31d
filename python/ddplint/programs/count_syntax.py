"""Tells from a file's text which operands may be counts. A hook on every one would slow inner loops down."""

from __future__ import annotations

import ast
import functools
import re

_GROWS = re.compile(rb"""\b(\w+)(?:["']\])?(?: *\+=|\.append\(|\.extend\(| *= *(?:\w+\.)*\1 *\+)""")
_TESTS_MEMBER = re.compile(rb"\bself\.(\w+)\)? *(?:[<>%]|[=!]=)|(?:[<>]=?|[=!]=) *(?:len\()?self\.(\w+)")


def growing_names(source: bytes) -> set[str]:
    """Those that the file adds to."""
    return {name.decode() for name in _GROWS.findall(source)}


def tests_own_count(source: bytes) -> bool:
    """As a meter does that says when it is full."""
    tested = {(left or right).decode() for left, right in _TESTS_MEMBER.findall(source)}
    return bool(tested) and not tested.isdisjoint(growing_names(source))


def may_be_count(operand: ast.expr, growing: set[str], loop: ast.For | None) -> bool:
    """`loop` is the innermost one around the operand."""
    assigned = _assignments(loop) if loop else {}

    def is_count(value: ast.expr, follows_names: bool) -> bool:
        match value:
            case ast.BinOp(left, _, right):
                return is_count(left, follows_names) or is_count(right, follows_names)
            case _ if name_of(value) in growing:
                return True
            case ast.Call(ast.Name("len"), [inner]):
                return is_count(inner, follows_names=False) or outlives_round(inner)
            case ast.Attribute(owner):
                return (loop is not None and follows_names) or outlives_round(owner)
            case ast.Call(ast.Attribute(owner), []) | ast.Subscript(owner, ast.Constant(str())):
                return outlives_round(owner)
            case ast.Name(name) if follows_names:
                return any(is_count(each, follows_names=False) for each in assigned.get(name, ()))
        return False

    def outlives_round(owner: ast.expr) -> bool:
        """Another file may add to such an object, as to a meter. A round's own batch counts nothing."""
        while isinstance(owner, (ast.Attribute, ast.Subscript)):
            owner = owner.value
        return loop is not None and isinstance(owner, ast.Name) and owner.id not in assigned

    return is_count(operand, follows_names=True)


@functools.lru_cache(maxsize=8)
def _assignments(loop: ast.For) -> dict[str, list[ast.expr]]:
    """Each name that a round binds, with the values that a plain `=` gives it."""
    found: dict[str, list[ast.expr]] = {}
    for node in ast.walk(loop):
        match node:
            case ast.Assign([ast.Name(name)], value):
                found.setdefault(name, []).append(value)
            case ast.Name(name, ast.Store()):
                found.setdefault(name, [])
    return found


def name_of(node: ast.AST) -> str:
    """The last name in `rank`, `args.rank`, `get_rank()` or `int(os.environ["RANK"])`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
        case ast.Call(ast.Name("int"), [inner]) | ast.Call(inner):
            return name_of(inner)
    return ""
