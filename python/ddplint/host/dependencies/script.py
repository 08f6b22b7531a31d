"""For a script, sandbox/journal.cpp records the files. This adds what cannot be told from C."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path
from typing import Any

from ddplint.folders import OWN_FOLDER
from ddplint.host import sandbox
from ddplint.host.dependencies import unrepeatable
from ddplint.host.dependencies.callers import is_installed
from ddplint.patches import registry

_SEARCHES = (
    "importlib.machinery:FileFinder._fill_cache",
    "importlib.metadata:FastPath.children",
    "importlib_metadata:FastPath.children",
    "posixpath:realpath",
)


def mark_searches() -> None:
    """A new note changes its folder, but neither what an import finds there nor where a path leads."""
    set_searching = ctypes.CDLL(None).ddplint_sandbox_searching

    def search(original: Any, *args: Any, **kwargs: Any) -> Any:
        set_searching(1)
        try:
            return original(*args, **kwargs)
        finally:
            set_searching(0)

    for name in _SEARCHES:
        registry.wrap(name, search, "the cache tells a search from a listing", optional=True)


def give_up(reason: str) -> None:
    _record("unkeyable", reason)


def names_read() -> list[str]:
    """So far, by any program of the command."""
    with sandbox.bypassed():
        return os.fsdecode(_journal().read_bytes()).split("\0")[1::3] if _journal().exists() else []


def note_clocks(today: str) -> None:
    """Call when the script has ended. `today` is the date on which it began."""
    names = names_read()
    with sandbox.bypassed():
        if any(name.endswith("/bin/date") for name in names):
            _record("date", "the date", today)
        for name in dict.fromkeys(names):
            if name.endswith(".py") and not is_installed(name) and not name.startswith(OWN_FOLDER):
                use = unrepeatable.use_in(name)
                if use.decides:
                    give_up(f"{name}:{use.decides} depends on something that can differ the next time")
                elif use.tells_date:
                    _record("date", "the date", today)
        _record("interpreter", sys.executable)


def _journal() -> Path:
    return sandbox.view().with_name("reads")


def _record(kind: str, name: str, state: str = "") -> None:
    with sandbox.bypassed():
        if _journal().exists():
            with _journal().open("ab") as file:
                file.write(os.fsencode(f"{kind}\0{name}\0{state}\0"))
