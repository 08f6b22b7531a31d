"""The list of dependencies that analyzer/cache/ reads.

A record is a kind, a name and what was seen, each ended by a NUL:

    file         a path that was opened or asked about, with its signature
    installed    the same for a path of a package or of the interpreter
    status       a path whose size, times or inode the job was told
    entry        a path of which only the type matters, as before the job overwrites it
    written      a path that the job changes from here on, in its private view of the files
    listing      a folder that the job listed, with its entries
    modules      the same for a folder that an import searched
    variable     an environment variable; the command hashes the value itself
    variables    all with a prefix, which is empty if the job went through them
    date         the day on which a script that looks at the calendar ran
    interpreter  the program that really ran
    unkeyable    why the answer must not be kept

Records are appended as they happen, since the processes that make them are forked and killed.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from ddplint.folders import OWN_FOLDER
from ddplint.host.dependencies.callers import is_installed, stack


class Journal:
    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._shared: list[bytes] = []
        self._output: int | None = None

    @property
    def in_job(self) -> bool:
        return self._output is not None

    def begin_job(self, output: os.PathLike[str] | str) -> None:
        self._output = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._write(b"".join(self._shared))

    def has(self, kind: str, name: str) -> bool:
        return (kind, name) in self._seen

    def record(self, kind: str, name: str, look: Callable[[str], str] = lambda name: "") -> None:
        if (kind, name) not in self._seen:
            self._write(os.fsencode(f"{kind}\0{name}\0{look(name)}\0"))
            self._seen.add((kind, name))

    def is_library_setup(self) -> bool:
        """Libraries probe the machine as they are imported, which says nothing about the job."""
        return not self.in_job or _is_importing_package()

    def give_up(self, reason: str) -> None:
        if not self.has("unkeyable", reason) and not self.is_library_setup():
            self.record("unkeyable", reason)

    def _write(self, records: bytes) -> None:
        if self._output is None:
            self._shared.append(records)
        else:
            while records:
                records = records[os.write(self._output, records) :]


def _is_importing_package() -> bool:
    for frame in stack(sys._getframe(1)):
        file = frame.f_code.co_filename
        if not (is_installed(file) or file.startswith(("<", OWN_FOLDER))):
            return False
        is_import = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
        if is_import and is_installed(file):
            return True
    return False
