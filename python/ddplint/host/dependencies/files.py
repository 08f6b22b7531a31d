"""Records what a job can have learnt from the files.

A job writes into a private view, so what it sees at a path follows from what was on disk and from what it
did. Each change is therefore preceded by a record of what was there, as far as the change lets that show.
"""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Callable
from typing import Any

from ddplint.folders import OWN_FOLDER
from ddplint.host.dependencies.callers import caller, is_installed, module_of, observe, stack
from ddplint.host.dependencies.journal import Journal
from ddplint.host.dependencies.signatures import MISSING, Detail, file_type, signature

_access, _fstat, _listdir, _readlink, _stat = os.access, os.fstat, os.listdir, os.readlink, os.stat
_DETAILS = {
    "entry": Detail.NOTHING,
    "file": Detail.FILES,
    "installed": Detail.FILES,
    "status": Detail.EVERYTHING,
}
_NO_INPUTS = (os.devnull, "/proc/self/ns/", "/proc/self/fd")
"""At every fork, locks look up the process's namespace, and capture its open files."""
_KERNEL_FOLDERS = ("/proc/", "/sys/")
_SOURCE_READERS = {"importlib", "_frozen_importlib", "_frozen_importlib_external", "linecache"}
"""They ask for times only to learn whether what they have kept of a file is still good."""
_PATH_MODULES = {"genericpath", "posixpath", "pathlib", "glob", "os"}
_TYPE_QUESTIONS = {
    "exists", "lexists", "isfile", "isdir", "islink", "is_file", "is_dir", "is_symlink",
    "realpath", "_realpath", "_joinrealpath", "resolve",
}  # fmt: skip
"""The functions of `_PATH_MODULES` that call `stat`, and tell nothing of sizes and times."""


class Files:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._job_files: set[str | None] = set()
        self._own: set[str] = set()  # At and below these, nothing of what is on disk shows.
        self._opened_folders: dict[tuple[int, int], str] = {}

    def watch(self, places: set[str], scratch: os.PathLike[str] | str) -> dict[str, Callable[..., None]]:
        """Returns the handlers of audit events."""
        # Preloading looks into every job's file, which must not tie the jobs to each other.
        self._job_files = {self._absolute(place) for place in places}
        for folder in filter(None, (scratch, os.environ.get("DDPLINT_SANDBOX"))):
            self._own |= {os.path.abspath(folder), os.path.realpath(folder)}
        for name in ("stat", "lstat", "fstat"):
            observe(os, name, self._on_stat)
        for name in ("access", "readlink"):
            observe(os, name, lambda path=None, *_, dir_fd=None, **__: self.note_read(path, dir_fd))
        observe(os, "open", self._on_os_open)
        return {
            "open": self._on_open,
            "os.listdir": self._on_listdir,
            "os.scandir": self._on_scandir,
            "os.chdir": self._on_chdir,
            "os.mkdir": self._on_mkdir,
            "os.remove": self._on_remove,
            "os.rmdir": self._on_rmdir,
            "os.rename": self._on_rename,
            "os.link": self._on_rename,
            "os.symlink": self._on_symlink,
            "os.truncate": lambda path, length: self._note_edit(path),
            **dict.fromkeys(
                ("os.chmod", "os.chown", "os.utime"), lambda path, *rest: self._note_edit(path, rest[-1])
            ),
            **dict.fromkeys(
                ("tempfile.mkdtemp", "tempfile.mkstemp"), lambda path: self._own.add(os.fsdecode(path))
            ),
        }

    def begin_job(self) -> None:
        self._job_files = set()
        if torch := sys.modules.get("torch"):  # It opens the file in native code.
            for module in (torch, torch.serialization):
                observe(module, "save", lambda obj=None, f=None, *_, **__: self._note_overwrite(f))

    def note_read(self, path: Any, at: int | None = None) -> None:
        """Also for a path that is only asked about, since a library may then read it in native code."""
        if name := self._input(path, at):
            self._record("file", name)

    def note_program(self, path: str) -> None:
        self._record("installed", path)

    def note_listing(self, path: Any, kind: str) -> None:
        if name := self._input("." if path is None else path):
            if not is_installed(name):  # A missing folder lists as an empty one does.
                self._record("file", name)
            self._journal.record(kind, name, lambda folder: "/".join(_entries(folder)))

    def _absolute(self, path: Any, at: int | None = None) -> str | None:
        """`at` is the descriptor of the folder that `path` starts from. None for what is no path."""
        try:
            name = self._name_of(path) if isinstance(path, int) else os.fsdecode(path)
            if not name.startswith("/"):
                name = os.path.join(os.getcwd() if at is None or at < 0 else self._name_of(at), name)
        except (TypeError, OSError):
            return None
        # After a link, `..` is not the folder that the text suggests.
        return None if "\0" in name else name if "/.." in name else os.path.normpath(name)

    def _name_of(self, descriptor: int) -> str:
        status = _fstat(descriptor)
        if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)) or not status.st_nlink:
            raise FileNotFoundError
        known = self._opened_folders.get((status.st_dev, status.st_ino))
        return known or _readlink(f"/proc/self/fd/{descriptor}")

    def _input(self, path: Any, at: int | None = None) -> str | None:
        """The absolute name, if what is on disk there can reach the job."""
        name = self._absolute(path, at)
        if name is None or name in self._job_files or name.startswith(_NO_INPUTS) or "/__pycache__" in name:
            return None
        if (name + "/").startswith(_KERNEL_FOLDERS):
            self._journal.give_up(f"it reads {name}")
            return None
        above = "" if "/.." in name else name
        while above and above not in self._own:
            above = above.rpartition("/")[0]
        return None if above else name

    def _record(self, kind: str, name: str) -> None:
        kind = "installed" if is_installed(name) else kind
        if self._journal.has(kind, name):
            return
        if kind == "file" and file_type(name) not in (0, stat.S_IFREG, stat.S_IFDIR):
            self._journal.give_up(f"it reads {name}")
        else:
            self._journal.record(kind, name, functools.partial(signature, detail=_DETAILS[kind]))

    def _note_change(self, path: Any, at: int | None = None) -> str | None:
        """Whether a change succeeds rests on what is there, and on the folder."""
        name = self._input(path, at)
        if name is None:
            return None
        self._record("entry", name)
        if folder := self._input(os.path.dirname(name)):
            self._record("entry", folder)
        if file_type(name) != stat.S_IFDIR:
            self._journal.record("written", name)
        if signature(name, Detail.NOTHING) == MISSING:
            self._own.add(name)
        return name

    def _note_overwrite(self, path: Any, at: int | None = None) -> None:
        name = self._note_change(path, at)
        if name and file_type(name) == stat.S_IFREG and _access(name, os.W_OK):
            self._own.add(name)

    def _note_edit(self, path: Any, at: int | None = None) -> None:
        if not isinstance(path, int):  # A descriptor was recorded when it was opened.
            self.note_read(path, at)
            self._note_change(path, at)

    def _note_alias(self, path: Any, at: int | None = None) -> None:
        """The job gives it a second name, under which it is not recognised."""
        name = self._input(path, at)
        if name and file_type(name) == stat.S_IFDIR:
            self._journal.give_up(f"it renames or links the folder {name}")
        elif name:
            self._record("file", name)
            self._record("status", name)

    def _on_open(self, path: Any, mode: str | None, flags: int) -> None:
        if mode is not None and not isinstance(path, int):  # `os.open` has none, and omits its `dir_fd`.
            self._note_open(path, flags)

    def _on_os_open(self, path: Any = None, flags: int = 0, *_: Any, dir_fd: Any = None, **__: Any) -> None:
        self._note_open(path, flags, dir_fd)
        if (name := self._absolute(path, dir_fd)) and file_type(name) == stat.S_IFDIR:
            with contextlib.suppress(OSError):
                status = _stat(name)
                self._opened_folders[status.st_dev, status.st_ino] = name

    def _note_open(self, path: Any, flags: int, at: int | None = None) -> None:
        name = self._absolute(path, at)
        if name is None:
            return
        if not flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC):
            self.note_read(name)
        elif flags & os.O_WRONLY and name.startswith(("/dev/std", "/dev/fd/", "/dev/tty", *_KERNEL_FOLDERS)):
            return
        elif flags & os.O_EXCL:  # This fails on a file that is there, which then keeps its content.
            self._note_change(name)
        elif flags & os.O_TRUNC:
            self._note_overwrite(name)
        else:
            self._note_edit(name)

    def _on_stat(self, path: Any = None, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
        if name := self._input(path, dir_fd):
            self._record("file", name)
            if not is_installed(name) and _may_see_status():
                self._record("status", name)

    def _on_listdir(self, path: Any) -> None:
        if sys._getframe(2).f_code is not _entries.__code__:  # Past the audit hook.
            by_import = module_of(caller()).startswith(("importlib", "_frozen_importlib"))
            self.note_listing(path, "modules" if by_import else "listing")

    def _on_scandir(self, path: Any) -> None:
        """An entry's own `stat` cannot be observed, so whoever gets the entries may have called it."""
        self.note_listing(path, "listing")
        name = self._input("." if path is None else path)
        if name and module_of(caller()).partition(".")[0] not in _PATH_MODULES:
            for entry in _entries(name):
                if child := self._input(os.path.join(name, entry)):
                    self._record("status", child)

    def _on_chdir(self, path: Any) -> None:
        if name := self._absolute(path):
            os.path.realpath(name)  # Records each link on the way, as `getcwd` will show their targets.

    def _on_mkdir(self, path: Any, mode: int, at: int) -> None:
        if not self._journal.is_library_setup():  # Importing torch makes a folder for its compiler.
            self._note_change(path, at)

    def _on_remove(self, path: Any, at: int) -> None:
        self._note_change(path, at)

    def _on_rmdir(self, path: Any, at: int) -> None:
        if name := self._note_change(path, at):
            self.note_listing(name, "listing")
            self._journal.record("written", name)

    def _on_rename(self, source: Any, target: Any, source_at: int, target_at: int) -> None:
        self._note_alias(source, source_at)
        self._note_change(source, source_at)
        self._note_change(target, target_at)

    def _on_symlink(self, text: Any, link: Any, at: int) -> None:
        if name := self._absolute(link, at):
            self._note_alias(os.path.join(os.path.dirname(name), os.fsdecode(text)))
            self._note_change(name)


def _entries(folder: str) -> list[str]:
    try:
        return _listdir(folder)
    except OSError:
        return []


def _may_see_status() -> bool:
    """Whether the caller of `stat` can pass on more than the path's type."""
    for frame in stack(sys._getframe(1)):
        package, function = module_of(frame).partition(".")[0], frame.f_code.co_name
        if frame.f_code.co_filename.startswith(OWN_FOLDER):
            continue
        if package != "pathlib" or function not in ("stat", "lstat"):
            is_type_question = package in _PATH_MODULES and function in _TYPE_QUESTIONS
            return not is_type_question and package not in _SOURCE_READERS
    return True
