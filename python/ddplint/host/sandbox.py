"""The sandbox, from inside: the few things that capture itself must do past it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_STATE = ("files", "gone")


@contextlib.contextmanager
def bypassed() -> Iterator[None]:
    """This thread sees the real file system and network."""
    switch = ctypes.CDLL(None).ddplint_sandbox_bypass
    before = switch(1)
    try:
        yield
    finally:
        switch(before)


class Snapshot:
    """Which files the job has made and deleted. Their contents are not kept, since they can be large."""

    def __init__(self) -> None:
        self._root = Path(os.environ["DDPLINT_SANDBOX"])
        with bypassed():
            self._saved = Path(tempfile.mkdtemp(dir=self._root))
            for part in _STATE:
                _mirror(self._root / part, self._saved / part)

    def restore(self) -> None:
        with bypassed():
            for part in _STATE:
                _mirror(self._saved / part, self._root / part)
            shutil.rmtree(self._saved, ignore_errors=True)


def _mirror(source: Path, target: Path) -> None:
    """Folders that both have stay in place: one may be a process's working folder."""
    target.mkdir(exist_ok=True)
    wanted = {entry.name: entry for entry in os.scandir(source)}
    for entry in os.scandir(target):
        is_folder, twin = entry.is_dir(follow_symlinks=False), wanted.get(entry.name)
        if not is_folder:
            os.unlink(entry)
        elif twin is None or not twin.is_dir(follow_symlinks=False):
            shutil.rmtree(entry, ignore_errors=True)
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            _mirror(source / name, target / name)
        else:
            os.link(entry, target / name, follow_symlinks=False)
