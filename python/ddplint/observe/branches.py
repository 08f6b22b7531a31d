"""Which way each `if` and loop went, from a line trace and the source."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import linecache
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ddplint.explore.protocol import Arcs
from ddplint.observe.sites import Frame, describe, is_library, is_machinery

MAX_LINES_FOR_ITEM = 20_000
"""A generator that takes more for one item is packing or parsing data, which the trace slows greatly."""

Conditional = ast.If | ast.While | ast.For
Entered = dict[CodeType, dict[str, Any]]
"""Code that has run, with its global variables."""


class Trace(NamedTuple):
    """Of one call."""

    arcs: Arcs
    entered: Entered
    last_return: Frame | None


@dataclass
class Ways:
    """How often a test entered its body, and how often it did not."""

    kind: str
    last_line: int
    end_line: int
    taken: int = 0
    not_taken: int = 0


class LineTracer:
    def __init__(self) -> None:
        self.arcs: Arcs = defaultdict(Counter)
        self.last_return: Frame | None = None
        self.calls = 0
        """Of the job's and its libraries' functions."""
        self._importing = False
        self._entered: Entered = {}
        self._outer: list[tuple[Arcs, Entered]] = []

    def is_tracing(self) -> bool:
        return sys.gettrace() == self._enter and not self._importing

    def begin_part(self) -> None:
        """What is entered from now on is counted apart, until `end_part`."""
        self._outer.append((self.arcs, self._entered))
        self.arcs, self._entered = defaultdict(Counter), {}

    def end_part(self) -> Trace:
        part = Trace(self.arcs, self._entered, self.last_return)
        self.arcs, self._entered = self._outer.pop()
        self.repeat(part)
        return part

    def repeat(self, part: Trace) -> None:
        for file, counts in part.arcs.items():
            self.arcs[file].update(counts)
        self._entered.update(part.entered if self._outer else ())
        self.last_return = part.last_return

    def forget_return(self) -> None:
        self.last_return = None

    def take_arcs(self) -> Arcs:
        """Those since the last call. Running frames keep their counters, so these are emptied in place."""
        taken: Arcs = defaultdict(Counter)
        for arcs in (*(arcs for arcs, _ in self._outer), self.arcs):
            for file, counts in arcs.items():
                if counts:
                    taken[file].update(counts)
                    counts.clear()
        return dict(taken)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        self._importing = False
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(None)

    def trace_from_now(self) -> None:
        """Also in the functions that are running already."""
        frame = sys._getframe().f_back
        while frame is not None:
            if frame.f_trace is None and not is_machinery(frame.f_code.co_filename):
                frame.f_trace = self._follow(frame)
            frame = frame.f_back
        self._importing = False
        sys.settrace(self._enter)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._importing:
            return None
        code = frame.f_code
        if code.co_name == "<module>" and is_library(code.co_filename):
            return self._skip_import(frame)
        if is_machinery(code.co_filename):
            return None
        self.calls += 1
        if self._outer:
            self._entered[code] = frame.f_globals
        # A lambda or comprehension inside a test would look like a way out of that test.
        return None if code.co_name[0] == "<" else self._follow(frame)

    def _skip_import(self, frame: FrameType) -> Any:
        """A library that a step loads on first use runs a great deal of code that is no part of the job."""

        def wait(frame: FrameType, event: str, argument: Any) -> Any:
            self._importing = event != "return"
            return wait

        self._importing, frame.f_trace_lines = True, False
        return wait

    def _follow(self, frame: FrameType) -> Any:
        arcs, previous = self.arcs[frame.f_code.co_filename], frame.f_lineno
        count = arcs.get
        lines_left = MAX_LINES_FOR_ITEM if frame.f_code.co_flags & inspect.CO_GENERATOR else math.inf

        def follow(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal previous, lines_left
            if event == "line":
                arc = previous, (previous := frame.f_lineno)
                arcs[arc] = count(arc, 0) + 1
                if not (lines_left := lines_left - 1):
                    frame.f_trace_lines = False
            elif event == "return":
                arcs[previous, 0] += 1
                self.last_return = describe(frame)
            return frame.f_trace  # Naming itself would make a cycle for each call.

        return follow


@functools.cache
def parse(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def frame_of(file: str, node: ast.expr, function: str) -> Frame:
    end = (node.end_col_offset or 0) + 1 if node.end_lineno == node.lineno else 0
    return Frame(file, node.lineno, node.col_offset + 1, end, function)


def header(statement: Conditional) -> ast.expr:
    return statement.iter if isinstance(statement, ast.For) else statement.test


def lines_of(first: ast.stmt | ast.expr, last: ast.stmt | ast.expr) -> range:
    return range(first.lineno, (last.end_lineno or last.lineno) + 1)


@functools.cache
def conditionals_in(file: str) -> dict[int, tuple[Conditional, str, int]]:
    """Each line of a statement's header, with the statement and its function's name and last line."""
    found: dict[int, tuple[Conditional, str, int]] = {}
    pending: list[tuple[ast.AST, str, int]] = [(parse(file), "<module>", 0)]
    while pending:
        node, function, last_line = pending.pop()
        if isinstance(node, Conditional):
            found.update(dict.fromkeys(lines_of(node, header(node)), (node, function, last_line)))
        elif isinstance(node, ast.FunctionDef):
            function, last_line = node.name, node.end_lineno or 0
        children = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
        pending += ((child, function, last_line) for child in children)
    return found


def files_with_forks(steps: list[Arcs]) -> set[str]:
    """Those in which a line was left in two ways. Parsing the others would be slow, and show no cause."""
    targets: dict[tuple[str, int], set[int]] = defaultdict(set)
    for arcs in steps:
        for file, counts in arcs.items():
            for source, target in counts:
                targets[file, source].add(target)
    return {file for (file, _), found in targets.items() if len(found) > 1}


@functools.cache
def _kind_of(statement: Conditional) -> str:
    if not isinstance(statement, ast.If):
        return "loop"
    own = {type(each) for each in (*statement.body, *statement.orelse)}
    if own & {ast.Break, ast.Continue, ast.Return}:
        return "exit"
    return "raise" if ast.Raise in own else "test"


def count_branches(arcs: Arcs, files: set[str]) -> dict[Frame, Ways]:
    counts: dict[Frame, Ways] = {}
    for file in sorted(files & arcs.keys()):
        conditionals = conditionals_in(file)
        for (source, target), times in arcs[file].items():
            if source not in conditionals:
                continue
            statement, function, last_line = conditionals[source]
            if target in lines_of(statement, header(statement)):
                continue
            ways = counts.setdefault(
                frame_of(file, header(statement), function),
                Ways(_kind_of(statement), last_line, statement.end_lineno or 0),
            )
            if target in lines_of(statement.body[0], statement.body[-1]):
                ways.taken += times
            else:
                ways.not_taken += times
    return counts
