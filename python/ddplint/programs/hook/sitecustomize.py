"""On the path of a command that `ddplint run` follows: restarts each Python in it under capture."""

import importlib.machinery
import importlib.util
import os
import sys


def _attach() -> None:
    if os.environ.pop("DDPLINT_ATTACHED", None) or "DDPLINT_SCRIPT" not in os.environ:
        return
    start = len(sys.orig_argv) - len(sys.argv)
    options, (program, *arguments) = sys.orig_argv[1:start], sys.orig_argv[start:]
    kind = sys.argv[0] if sys.argv[0] in ("-m", "-c") else "--"
    if sys.argv[0] in ("", "-") or (kind == "-c" and "torch" not in program):
        return
    if kind != "--" and program.startswith(kind):  # As in `-mtrain`.
        program = program[2:]
    elif kind != "--":  # The last option ends in the letter, as in `-um train`.
        options[-1:] = [options[-1][:-1]] if len(options[-1]) > 2 else []
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    entry = [os.path.join(package, "start.py"), "ddplint.programs.attach"]
    command = [sys.executable, *options, *entry, kind, program, *arguments]
    os.execve(sys.executable, command, {**os.environ, "DDPLINT_ATTACHED": "1"})


def _run_the_hidden_one() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_attach()
_run_the_hidden_one()
