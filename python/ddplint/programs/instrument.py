"""Compiles a script's own files with calls of `hooks` at the places that no patch can reach.

Each hook gives what the plain expression would, and lines and columns stay as they are.
"""

from __future__ import annotations

import ast
import bisect
import builtins
import io
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from ddplint.observe.sites import is_user_code
from ddplint.patches import registry
from ddplint.programs.count_syntax import growing_names, may_be_count, name_of, tests_own_count

_NAME = "__ddplint__"
_RANK = r"rank(?![a-z])|process_index"
_ROLE = rf"{_RANK}|(?<![a-z])(main|master|chief|primary|leader|global_zero)(?![a-z])"
_ABOUT_TRAINING = re.compile(rb"backward|optim|rank|epoch|step", re.IGNORECASE)
"""Other files are left alone, since walking a syntax tree is slow."""
_WORTH_A_LOOK = re.compile(rf"\bin\b|%|[<>]|[=!]=|now\(|{_ROLE}".encode(), re.IGNORECASE)
_READS_BYTECODE = re.compile("jit|numba|vectorize")
_NUMBER_TESTS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)


def _same(value: Any, *_: Any) -> Any:
    return value


@dataclass
class Hooks:
    loop: Callable[[Any], Any] = _same
    """Gets what a `for` statement iterates."""
    enumerated: Callable[[Any], Any] = _same
    """Just before that, gets what its `enumerate` is given."""
    rank: Callable[[Any, str], Any] = _same
    """Gets an operand of a comparison that is named like a rank, with that name."""
    role: Callable[[Any, int], Any] = _same
    """Gets the test of an `if` that names a rank or its role, with the first line of its body."""
    compared: Callable[[Any], Any] = _same
    """Gets an operand of a comparison that may be a count."""
    contains: Callable[[Any, Any], Any] = lambda item, container: item in container
    remainder: Callable[[Any, Any], Any] = operator.mod
    wrapped: Callable[[Any, Any, str], Any] = lambda number, modulus, name: number % modulus
    """In its place in `position = (position + size) % length`, with the name that is assigned."""
    moment: Callable[[Any], Any] = _same
    """Gets the result of a call such as `datetime.now()`."""


hooks = Hooks()
_sources: list[bytes] = []


def is_mentioned(word: str) -> bool:
    """In any of the script's files that has been imported."""
    return any(word.encode() in source for source in _sources)


def install() -> None:
    def get_code(original: Any, loader: SourceFileLoader, name: str) -> Any:
        code = original(loader, name)  # Others wrap it too, and must hear of the import.
        return _instrumented(code) if type(loader) is SourceFileLoader else code

    def get_script(original: Any, *args: Any) -> Any:
        found = original(*args)  # Before Python 3.12 it comes with its file's name.
        return _instrumented(found) if isinstance(found, CodeType) else (_instrumented(found[0]), found[1])

    vars(builtins)[_NAME] = hooks
    reason = "the script's loops and tests get hooks"
    registry.wrap("importlib.machinery:SourceFileLoader.get_code", get_code, reason)
    registry.wrap("runpy:_get_code_from_file", get_script, reason)


def switch_off() -> None:
    vars(hooks).update(vars(Hooks()))


def _instrumented(code: CodeType) -> CodeType:
    file = code.co_filename
    if not (is_user_code(file) and file.endswith(".py")):
        return code
    with io.open_code(file) as stream:
        source = stream.read()
    _sources.append(source)
    is_relevant = _ABOUT_TRAINING.search(source) or tests_own_count(source)
    return compile_with_hooks(source, file) if is_relevant else code


def compile_with_hooks(source: bytes, file: str) -> CodeType:
    lines = [number for number, line in enumerate(source.splitlines(), 1) if _WORTH_A_LOOK.search(line)]
    growing = growing_names(source)
    return compile(_AddHooks(lines, growing).visit(ast.parse(source, file)), file, "exec", dont_inherit=True)


class _AddHooks(ast.NodeTransformer):
    def __init__(self, lines: list[int], growing: set[str]) -> None:
        self._lines, self._growing = lines, growing
        self._function = ""
        self._loops: list[ast.For] = []

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.stmt, ast.expr)):
            at = bisect.bisect_left(self._lines, node.lineno)
            if at == len(self._lines) or self._lines[at] > (node.end_lineno or node.lineno):
                return node
        return super().visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if any(_READS_BYTECODE.search(ast.dump(each)) for each in node.decorator_list):
            return node
        outer, self._function = self._function, node.name
        self.generic_visit(node)
        self._function = outer
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self._loops.append(node)
        self.generic_visit(node)
        self._loops.pop()
        if self._function != "forward":
            match node.iter:
                case ast.Call(ast.Name("enumerate"), [first, *_] as arguments) if (
                    type(first) is not ast.Starred
                ):
                    arguments[0] = _call("enumerated", first, first)
            node.iter = _call("loop", node.iter, node.iter)
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        is_about_role = names_role(node.test)
        self.generic_visit(node)
        if is_about_role:
            node.test = _call("role", node.test, node.test, node.body[0].lineno)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        node.left, *node.comparators = map(_with_ranks, (node.left, *node.comparators))
        self.generic_visit(node)
        if self._function != "forward" and _may_compare_numbers(node):
            loop = self._loops[-1] if self._loops else None
            node.left, *node.comparators = (
                _call("compared", each, each) if may_be_count(each, self._growing, loop) else each
                for each in (node.left, *node.comparators)
            )
        if len(node.ops) > 1 or not isinstance(node.ops[0], (ast.In, ast.NotIn)) or _is_literal(node.left):
            return node
        found = _call("contains", node, node.left, node.comparators[0])
        is_negated = isinstance(node.ops[0], ast.NotIn)
        return ast.copy_location(ast.UnaryOp(ast.Not(), found), node) if is_negated else found

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        value, name = node.value, name_of(node.targets[0])
        if not (name and isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mod)):
            return self.generic_visit(node)
        if name not in map(name_of, ast.walk(value.left)):
            return self.generic_visit(node)
        node.value = _call("wrapped", value, self.visit(value.left), self.visit(value.right), name)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_remainder = isinstance(node.op, ast.Mod) and not _is_literal(node.left)
        return _call("remainder", node, node.left, node.right) if is_remainder else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return _call("moment", node, node) if name_of(node) in ("now", "utcnow") else node


def names_role(expression: ast.expr) -> bool:
    """Whether it mentions a rank, or a role such as that of the main process."""
    return any(re.search(_ROLE, name_of(part), re.IGNORECASE) for part in ast.walk(expression))


def _with_ranks(operand: ast.expr) -> ast.expr:
    """Only through arithmetic, so that what the hook returns never outlives the comparison."""
    if isinstance(operand, ast.BinOp):
        operand.left, operand.right = _with_ranks(operand.left), _with_ranks(operand.right)
    elif re.search(_RANK, name := name_of(operand).lower()):
        return _call("rank", operand, operand, name)
    return operand


def _may_compare_numbers(node: ast.Compare) -> bool:
    constants = [each.value for each in (node.left, *node.comparators) if isinstance(each, ast.Constant)]
    return all(isinstance(each, _NUMBER_TESTS) for each in node.ops) and all(
        isinstance(each, (int, float)) for each in constants
    )


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node, (ast.Constant, ast.JoinedStr))


def _call(hook: str, place: ast.expr, *arguments: ast.expr | int | str) -> ast.expr:
    function = ast.Attribute(ast.Name(_NAME, ast.Load()), hook, ast.Load())
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    call = ast.fix_missing_locations(ast.copy_location(ast.Call(function, nodes, []), place))
    # Python gives a method's call the last line of its attribute, which would add an arc to the trace.
    function.end_lineno, function.end_col_offset = place.lineno, place.col_offset
    return call
