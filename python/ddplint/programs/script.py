"""Runs a Python command line in this process, as the interpreter would."""

from __future__ import annotations

import os
import runpy
import sys


def run(kind: str, program: str, arguments: list[str]) -> None:
    """`kind` is `-m`, `-c`, or `--` for a file."""
    sys.argv = [program if kind == "--" else kind, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(program)) if kind == "--" else os.getcwd())
    if kind == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    elif kind == "-c":
        exec(compile(program, "<string>", "exec"), {"__name__": "__main__"})
    else:
        runpy.run_path(os.path.abspath(program), run_name="__main__")
