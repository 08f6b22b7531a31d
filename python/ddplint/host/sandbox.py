"""The sandbox, from inside. analyzer/support/sandbox.cpp sets it up; sandbox/state.h lists its files."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

VARIABLE = "DDPLINT_SANDBOX"
_TREES = ("files", "gone")
_library = ctypes.CDLL(None)


def require() -> None:
    """Ends the process unless its writes go to a private view."""
    if not hasattr(_library, "ddplint_sandbox_view") or not os.path.isdir(os.path.join(view(), "files", "")):
        sys.exit(
            f"the sandbox is not active in {sys.executable}, so none of your code is run; that takes an "
            "interpreter that is dynamically linked with glibc and heeds LD_PRELOAD, which --python can name"
        )


def view() -> Path:
    _library.ddplint_sandbox_view.restype = ctypes.c_char_p
    return Path(os.fsdecode(_library.ddplint_sandbox_view()) or os.devnull)


def enter_new_view(folder: Path) -> None:
    """This process goes on in a copy of its view, which no other target sees."""
    with bypassed():
        folder.mkdir()
        for part in (*_TREES, "made"):
            shutil.copytree(view() / part, folder / part, symlinks=True)
        for part in ("changes", "trusted"):
            with contextlib.suppress(FileNotFoundError):
                shutil.copy(view() / part, folder)
        (folder / "tmp").mkdir()
    _library.ddplint_sandbox_enter(os.fsencode(folder))
    os.environ[VARIABLE] = str(folder)
    # Even a static program can write there. A TMPDIR of the user's own stays, as it may hold their data.
    if not os.environ.get("TMPDIR"):
        tempfile.tempdir = os.environ["TMPDIR"] = str(folder / "tmp")


def trust(libraries: Iterable[str]) -> None:
    """Lets the native libraries whose file names start with one of these connect anywhere."""
    with open(view() / "trusted", "a") as file:
        file.writelines(f"{name}\n" for name in libraries)


def note_observed() -> None:
    """What this process and its forks launch is checked."""
    _library.ddplint_sandbox_observe()
    if "TORCHELASTIC_RUN_ID" in os.environ:  # So is a launch of torchrun's, as long as its ranks are.
        (view() / f"launch-{os.getppid()}").unlink(missing_ok=True)


def has_unobserved_launch() -> bool:
    return any(view().glob("launch-*"))


def is_transient(path: str) -> bool:
    """Whether the job made this file, which the user therefore cannot open."""
    with bypassed():
        return path.startswith(f"{view().parent}/") or not os.path.exists(path)


@contextlib.contextmanager
def bypassed() -> Iterator[None]:
    """This thread sees the real file system and network. Landlock still refuses its writes."""
    before = _library.ddplint_sandbox_bypass(1)
    try:
        yield
    finally:
        _library.ddplint_sandbox_bypass(before)


def has_marker(name: str) -> bool:
    """Whether that file lies beside the view, where the command and its task leave word for each other."""
    with bypassed():
        return view().with_name(name).exists()


class Snapshot:
    """Which files the job has made and deleted. Their contents are not kept, since they can be large.

    Taking or restoring one costs a single `stat` if the view has not changed since the last time.
    """

    _latest: tuple[Path, int, Path] | None = None
    """A view, its count of changes, and the folder that mirrors it at that count."""

    def __init__(self) -> None:
        self._view = view()
        with bypassed():
            self._saved = self._current_mirror() or self._save()

    def restore(self) -> None:
        with bypassed():
            if self._current_mirror() != self._saved:
                for part in _TREES:
                    _mirror(self._saved / part, self._view / part)
                with open(self._view / "changes", "ab") as counter:  # For other processes' snapshots.
                    counter.write(b".")
                Snapshot._latest = self._view, self._changes(), self._saved

    def _changes(self) -> int:
        try:
            return os.stat(self._view / "changes").st_size
        except FileNotFoundError:
            return 0

    def _current_mirror(self) -> Path | None:
        latest = Snapshot._latest
        return latest[2] if latest and latest[:2] == (self._view, self._changes()) else None

    def _save(self) -> Path:
        changes, saved = self._changes(), Path(tempfile.mkdtemp(dir=self._view))
        for part in _TREES:
            _mirror(self._view / part, saved / part)
        Snapshot._latest = self._view, changes, saved
        return saved


def _mirror(source: Path, target: Path) -> None:
    """Folders that both have stay in place: one may be a process's working folder."""
    target.mkdir(exist_ok=True)
    wanted = {entry.name: entry for entry in os.scandir(source)}
    for entry in os.scandir(target):
        is_folder, twin = entry.is_dir(follow_symlinks=False), wanted.get(entry.name)
        if not is_folder and twin is not None and twin.inode() == entry.inode():
            del wanted[entry.name]
        elif not is_folder:
            os.unlink(entry)
        elif twin is None or not twin.is_dir(follow_symlinks=False):
            shutil.rmtree(entry, ignore_errors=True)
    for name, entry in wanted.items():
        with contextlib.suppress(FileNotFoundError):  # A process of the job may be deleting it.
            if entry.is_dir(follow_symlinks=False):
                _mirror(source / name, target / name)
            else:
                os.link(entry, target / name, follow_symlinks=False)
