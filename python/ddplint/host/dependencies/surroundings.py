"""What a job can ask about besides files: its variables, and things that no later run could compare."""

from __future__ import annotations

import _posixsubprocess
import functools
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

from ddplint.folders import OWN_FOLDER
from ddplint.host.dependencies.callers import caller, module_of, observe, stack
from ddplint.host.dependencies.imports import Imports
from ddplint.host.dependencies.journal import Journal

_STARTS_PROGRAM = "it starts another program"
_UNSEEN_INPUTS = {
    _STARTS_PROGRAM: "subprocess.Popen os.system os.exec os.posix_spawn",
    "it uses the network": "socket.connect socket.getaddrinfo socket.gethostbyname socket.gethostbyaddr "
    "socket.getnameinfo socket.sendto",
    "it opens a database": "sqlite3.connect",
    "it loads native code": "ctypes.dlopen",
}
"""Audit events that count whoever raises them."""
_UNREPEATABLE = {
    time: "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time process_time_ns "
    "thread_time thread_time_ns clock_gettime clock_gettime_ns localtime gmtime ctime asctime strftime",
    os: "urandom getrandom getpid getppid times getloadavg statvfs fstatvfs getxattr listxattr",
    resource: "getrusage getrlimit",
}
"""These count in foreign code only: logging, locks and temporary files call them in every job."""
_GO_BETWEENS = {"ctypes", "random", "secrets", "shutil", "timeit", "uuid"}
_GO_BETWEENS |= {"ddplint.programs.clock", "ddplint.patches.registry"}
"""Modules that hand such an answer to their caller."""
_PREFIX_SCANNERS = {
    "tqdm.utils": "TQDM_",
    "fsspec.config": "FSSPEC_",
    "diffusers.utils.import_utils": "COLAB_",
}
"""These go through the environment for one prefix. To key on all of it would miss at every commit."""


def watch_unrepeatable(journal: Journal, imports: Imports) -> dict[str, Callable[..., None]]:
    """Returns the handlers of audit events."""

    def give_up(reason: str, /, *_: Any, **__: Any) -> None:
        journal.give_up(reason)

    def give_up_if_foreign(reason: str, /, *_: Any, **__: Any) -> None:
        if journal.in_job and imports.is_foreign(caller(past=_GO_BETWEENS)):
            journal.give_up(reason)

    for module, names in _UNREPEATABLE.items():
        for name in vars(module).keys() & names.split():
            reason = f"it calls {module.__name__}.{name}, whose answer can differ the next time"
            observe(module, name, functools.partial(give_up_if_foreign, reason))
    # multiprocessing starts its interpreters without an audit event.
    observe(_posixsubprocess, "fork_exec", functools.partial(give_up, _STARTS_PROGRAM))
    handlers: dict[str, Callable[..., None]] = {
        event: functools.partial(give_up, reason)
        for reason, events in _UNSEEN_INPUTS.items()
        for event in events.split()
    }
    return handlers | {"ctypes.dlsym": functools.partial(give_up_if_foreign, "it calls native code")}


def watch_variables(journal: Journal) -> None:
    environment: Any = type(os.environ)
    scans: set[tuple[str, int]] = set()

    def note_one(name: Any) -> None:
        if isinstance(name, (str, bytes)) and "\0" not in os.fsdecode(name) and _asker() not in scans:
            journal.record("variable", os.fsdecode(name))

    def note_all() -> None:
        module, line = _asker()
        if module in _PREFIX_SCANNERS:
            scans.add((module, line))
        journal.record("variables", _PREFIX_SCANNERS.get(module, ""))

    def precede(method: str, note: Callable[..., None]) -> None:
        original = getattr(environment, method)

        def watched(variables: Any, *args: Any) -> Any:
            note(*args)
            return original(variables, *args)

        setattr(environment, method, watched)

    for method in ("__getitem__", "__delitem__"):
        precede(method, note_one)
    for method in ("__iter__", "__len__", "__repr__"):
        precede(method, note_all)


def _asker() -> tuple[str, int]:
    """The module and line that use `os.environ`, past the mapping's own methods."""
    for frame in stack(sys._getframe(1)):
        module = module_of(frame)
        if module not in ("os", "collections.abc") and not frame.f_code.co_filename.startswith(OWN_FOLDER):
            return module, frame.f_lineno
    return "", 0
