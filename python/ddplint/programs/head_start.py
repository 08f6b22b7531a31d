"""Under `--watch`, a script's process imports the script's libraries, and then waits for the save."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from ddplint.host import processes, sandbox, standby
from ddplint.observe.sites import is_library
from ddplint.programs import leading_imports
from ddplint.programs.leading_imports import Import

_checks: list[Callable[[], bool]] = []
"""Each tells whether the files as saved still begin with what has been imported for them."""


def look_ahead(find: Callable[[], list[Import]]) -> tuple[list[Import], Callable[[], bool]]:
    """What `find` gives now, and a function that tells after the save whether that still holds.

    The files are about to change, so neither this process nor any record may keep a trace of reading them.
    """
    with sandbox.bypassed():
        imports = processes.result_of_fork(find)
    return imports, lambda: leading_imports.still_lead(imports, processes.result_of_fork(find))


def take(kind: str, program: str, arguments: list[str]) -> None:
    """Call before anything looks at the program, with the arguments of `script.run`."""
    if not standby.is_waiting():
        return
    if kind != "-c":
        with sandbox.bypassed():
            folder = os.path.dirname(os.path.realpath(program)) if kind == "--" else os.getcwd()
        if is_library(os.path.abspath(program)) if kind == "--" else _is_installed(program, folder):
            return  # A launcher, which has yet to set the variables that libraries read on import.
        sys.argv = [program if kind == "--" else kind, *arguments]
        sys.path.insert(0, folder)
        _import_for(kind, program)
        wait()
        sys.path.remove(folder)
    wait()


def wait() -> None:
    """Also for a process that is about to become the ranks, since their time must not run yet."""
    if standby.is_waiting():
        standby.wait()
    while _checks:
        if not _checks.pop()():
            _decline()


def _is_installed(module: str, folder: str) -> bool:
    def find() -> bool:
        sys.path.insert(0, folder)
        return leading_imports.is_installed_module(module)

    with sandbox.bypassed():
        return processes.result_of_fork(find)


def _import_for(kind: str, program: str) -> None:
    find = leading_imports.of_file if kind == "--" else leading_imports.of_module
    try:
        imports, still_lead = look_ahead(functools.partial(find, program))
        _checks.append(still_lead)
        for each in imports:
            each.run()
    except (Exception, SystemExit):  # The script's own import will report it, with its line.
        _decline()


def _decline() -> NoReturn:
    standby.decline()
    os._exit(1)
