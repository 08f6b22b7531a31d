"""Records what a capture reads, so that the command knows when a cached answer is out of date.

A record is a kind, a name and what was seen, each ended by a NUL:

    file, installed   a path that was opened or asked about, with its signature
    listing, modules  a folder that the job or an import listed, with its entries
    variable          an environment variable; the command hashes the value itself
    variables         all with a prefix, which is empty if the job went through them
    interpreter       the program that really ran
    unkeyable         why the answer must not be kept

Records are appended as they happen, since the processes that make them are forked and killed.
`python -m ddplint.host.dependencies OUTPUT ARCHIVE` records what reading an archive rests on.
"""

from __future__ import annotations

import _posixsubprocess
import contextlib
import importlib.machinery
import importlib.util
import os
import pathlib
import posix
import site
import stat
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from ddplint.folders import OWN_FOLDER, is_installed

_stat, _listdir = os.stat, os.listdir
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_UNSEEN_INPUTS = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"), "it starts another program"
    ),
    **dict.fromkeys(("socket.connect", "socket.getaddrinfo", "socket.sendto"), "it uses the network"),
    "sqlite3.connect": "it opens a database",
    "ctypes.dlopen": "it loads native code",
}
_NO_INPUTS = (os.devnull, "/proc/self/ns/", "/proc/self/fd")
"""At every fork, locks look up the process's namespace, and capture its open files."""
_PREFIX_SCANNERS = {
    "tqdm.utils": "TQDM_",
    "fsspec.config": "FSSPEC_",
    "diffusers.utils.import_utils": "COLAB_",
}
"""These go through the environment for one prefix. To key on all of it would miss at every commit."""
_TRANSPARENT_PACKAGES = {"torch", "torchvision", "numpy", "scipy", "PIL", "yaml", "regex", "ddplint"}
"""Their native code leaves opening files to Python, but for the functions below."""
_NAMESAKES = {"cuda"}
"""torch installs a package of this name, but a job that says it means `torch.cuda` or `.cuda()`."""
_NATIVE_READERS = {"from_file", "read_file", "read_image", "decode_image", "read_video", "PyTorchFileReader"}


def _is_installed(path: str) -> bool:
    return is_installed(path) or path.startswith(_STDLIB)


def _signature(path: str) -> str:
    """Must equal `signature` in analyzer/cache/dependency.cpp."""
    try:
        status = _stat(path)
    except OSError:
        return "missing"
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    if not stat.S_ISREG(status.st_mode):
        return "stream"
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _absolute(path: Any) -> str | None:
    """None for a descriptor, which was recorded when it was opened, and for what is no path."""
    try:
        name = os.fsdecode(path)
        return None if "\0" in name else name if name.startswith("/") else os.path.join(os.getcwd(), name)
    except (TypeError, OSError):
        return None


def _asker() -> tuple[str, int]:
    """The module and line that use `os.environ`, past the mapping's own methods."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_globals.get("__name__") in ("os", "collections.abc")
        or frame.f_code.co_filename.startswith(OWN_FOLDER)
    ):
        frame = frame.f_back
    return frame.f_globals.get("__name__", ""), frame.f_lineno


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (name.partition(".")[0] for name in code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class Dependencies:
    """Idle until `watch`. What is read before `begin_job` counts for every job."""

    def __init__(self) -> None:
        self._watching = False
        self._seen: set[tuple[str, str]] = set()
        self._shared: list[bytes] = []
        self._output: int | None = None
        self._job_files: set[str | None] = set()
        self._own_files: tuple[str, ...] = ()
        self._native_packages: set[str] = set()
        self._user_names: set[str] = set()

    def watch(self, targets: list[str], scratch: os.PathLike[str] | str) -> None:
        self._watching = True
        # Preloading looks into every job's file, which must not tie the jobs to each other.
        self._job_files = {
            _absolute(file) for target in targets for file in (target, target.rpartition(":")[0])
        }
        self._disregard(scratch)
        self._note_interpreter()
        self._watch_events()
        self._watch_queries()
        self._watch_imports()
        self._watch_variables()

    def begin_job(self, output: os.PathLike[str] | str) -> None:
        if self._watching:
            self._output = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            self._job_files = set()
            self._write(b"".join(self._shared))

    def _write(self, records: bytes) -> None:
        if self._output is None:
            self._shared.append(records)
        else:
            while records:
                records = records[os.write(self._output, records) :]

    def _record(self, kind: str, name: str, look: Callable[[str], str] = lambda name: "") -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            self._write(os.fsencode(f"{kind}\0{name}\0{look(name)}\0"))

    def _disregard(self, path: Any) -> None:
        """The job made this file or folder itself, so what was there before plays no part."""
        if name := _absolute(path):
            self._own_files += (name + "/",)

    def _is_library_setup(self) -> bool:
        """Libraries probe the machine as they are imported, which says nothing about the job."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and self._output is not None:
            file = frame.f_code.co_filename
            if not (_is_installed(file) or file.startswith(("<", OWN_FOLDER))):
                return False
            is_import = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
            if is_import and _is_installed(file):
                return True
            frame = frame.f_back
        return self._output is None

    def _give_up(self, reason: str) -> None:
        if not self._is_library_setup():
            self._record("unkeyable", reason)

    def note_path(self, path: Any) -> None:
        name = _absolute(path)
        if name is None or name in self._job_files or name.startswith(_NO_INPUTS) or "/__pycache__" in name:
            return
        kind = "installed" if _is_installed(name) else "file"
        if (kind, name) in self._seen or (name + "/").startswith(self._own_files):
            return
        if name.startswith(("/proc/", "/sys/")) or (signature := _signature(name)) == "stream":
            self._give_up(f"it reads {name}")
        else:
            self._record(kind, name, lambda name: signature)

    def _note_folder(self, path: Any, kind: str) -> None:
        def entries(folder: str) -> str:
            try:
                return "/".join(_listdir(folder))
            except OSError:
                return ""

        name = _absolute("." if path is None else path)
        if name is None or name.startswith(_NO_INPUTS):
            return
        if name.startswith(("/proc/", "/sys/")):
            self._give_up(f"it reads {name}")
        elif not (name + "/").startswith(self._own_files):
            self._record(kind, name, entries)

    def _note_interpreter(self) -> None:
        """What was read before there was anything to watch it."""
        self._record("interpreter", sys.executable)
        self._record("installed", sys.executable, _signature)
        self.note_path(os.path.join(sys.prefix, "pyvenv.cfg"))
        for folder in (*sys.path, site.getusersitepackages()):
            self.note_path(folder)
            self._note_folder(folder, "modules")
            for file in pathlib.Path(folder).glob("*.pth") if _is_installed(folder + "/") else ():
                self.note_path(file)
        for module in list(sys.modules.values()):
            self.note_path(getattr(module, "__file__", None))

    def _watch_events(self) -> None:
        def opened(path: Any, mode: Any, flags: int) -> None:
            if flags & (os.O_TRUNC | os.O_EXCL):
                self._disregard(path)
            elif flags & os.O_ACCMODE != os.O_WRONLY:
                self.note_path(path)

        def listed(path: Any) -> None:
            caller = sys._getframe(2).f_globals.get("__name__", "")
            if caller != __name__:
                by_import = caller.startswith(("importlib", "_frozen_importlib"))
                self._note_folder(path, "modules" if by_import else "listing")

        def imported(name: str, extension_file: str | None, *_: Any) -> None:
            if extension_file and "lib-dynload" not in extension_file:
                self.note_path(extension_file)
                self._native_packages.add(name.partition(".")[0])
                self._check_native_code()

        handlers: dict[str, Callable[..., None]] = {
            "open": opened,
            "os.listdir": listed,
            "os.scandir": listed,
            "import": imported,
            "tempfile.mkdtemp": self._disregard,
        }
        for event, reason in _UNSEEN_INPUTS.items():
            handlers[event] = lambda *_, reason=reason: self._give_up(reason)

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(hook)
        # multiprocessing starts its interpreters without an audit event.
        _posixsubprocess.fork_exec = _Observed(
            _posixsubprocess.fork_exec, lambda *_: self._give_up(_UNSEEN_INPUTS["os.exec"])
        )

    def _watch_queries(self) -> None:
        """Whether a file exists can decide as much as its content, and asking raises no audit event."""

        def asked(path: Any = None, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
            if dir_fd is None:
                self.note_path(path)

        for name in ("stat", "lstat", "access", "readlink"):
            original = getattr(os, name)
            observed = _Observed(original, asked)
            for owner in (os, posix, getattr(pathlib, "_NormalAccessor", None)):  # The last is Python 3.10's.
                if getattr(owner, name, None) is original:
                    setattr(owner, name, observed)
            for able in (
                os.supports_fd,
                os.supports_dir_fd,
                os.supports_follow_symlinks,
                os.supports_effective_ids,
            ):
                if original in able:
                    able.add(observed)

    def _watch_imports(self) -> None:
        get_code = importlib.machinery.SourceFileLoader.get_code

        def watched_code(loader: Any, name: str) -> CodeType | None:
            path = loader.get_filename(name)
            self.note_path(path)
            if _is_installed(path) or path.startswith(OWN_FOLDER):
                return get_code(loader, name)
            code = get_code(loader, name) if _has_newer_bytecode(path) else None
            code = code or loader.source_to_code(loader.get_data(path), path)
            self._user_names.update(_names_in(code))
            self._check_native_code()
            return code

        importlib.machinery.SourceFileLoader.get_code = watched_code  # type: ignore[method-assign,assignment]
        for folder in sys.path_importer_cache:  # These finders have their listings already.
            self._note_folder(folder, "modules")

    def _check_native_code(self) -> None:
        """Native code opens files unseen, so a job whose own source names such a package is not kept."""
        for name in sorted(
            self._user_names & (self._native_packages - _TRANSPARENT_PACKAGES - _NAMESAKES | _NATIVE_READERS)
        ):
            self._record("unkeyable", f"it uses {name}, whose native code can read files unseen")

    def _watch_variables(self) -> None:
        environment: Any = type(os.environ)
        get, iterate = environment.__getitem__, environment.__iter__

        scans: set[tuple[str, int]] = set()

        def watched_get(variables: Any, name: Any) -> Any:
            if isinstance(name, (str, bytes)) and "\0" not in os.fsdecode(name) and _asker() not in scans:
                self._record("variable", os.fsdecode(name))
            return get(variables, name)

        def watched_iterate(variables: Any) -> Any:
            module, line = _asker()
            if module in _PREFIX_SCANNERS:
                scans.add((module, line))
            self._record("variables", _PREFIX_SCANNERS.get(module, ""))
            return iterate(variables)

        environment.__getitem__, environment.__iter__ = watched_get, watched_iterate


class _Observed:
    """Stands in for a builtin. Unlike a function, it does not become a method in a class."""

    def __init__(self, original: Callable[..., Any], observe: Callable[..., None]) -> None:
        self.__wrapped__, self.__name__, self._observe = original, original.__name__, observe

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._observe(*args, **kwargs)
        return self.__wrapped__(*args, **kwargs)


def _has_newer_bytecode(source: str) -> bool:
    """Python itself compares only the size and whole seconds, so it can run the text before a quick edit."""
    with contextlib.suppress(OSError):
        return _stat(importlib.util.cache_from_source(source)).st_mtime_ns > _stat(source).st_ctime_ns
    return False


dependencies = Dependencies()

if __name__ == "__main__":
    from ddplint import torch_build

    dependencies.watch([], sys.argv[1])
    dependencies.note_path(sys.argv[2])
    torch_build.identity()
    dependencies.begin_job(sys.argv[1])
