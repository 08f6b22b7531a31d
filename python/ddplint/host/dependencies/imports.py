"""Records the code that a job loads, and gives up on code that can get at what no hook sees."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import pathlib
import site
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from ddplint.folders import OWN_FOLDER
from ddplint.host.dependencies.callers import is_installed, is_stdlib, stack
from ddplint.host.dependencies.files import Files
from ddplint.host.dependencies.journal import Journal

_stat, _lstat = os.stat, os.lstat
_TRANSPARENT_PACKAGES = {
    "torch", "torchvision", "numpy", "scipy", "PIL", "yaml", "regex", "pydantic_core", "markupsafe",
    "ddplint",
}  # fmt: skip
"""Their native code leaves opening files to Python, but for `_NATIVE_READERS`."""
_KNOWN_PACKAGES = _TRANSPARENT_PACKAGES | {
    "accelerate", "diffusers", "einops", "filelock", "huggingface_hub", "lightning", "open_clip", "peft",
    "pytorch_lightning", "timm", "transformers",
}  # fmt: skip
"""They look at a path before they hand it to native code, and build no model from the clock."""
_NAMESAKES = {"cuda"}
"""torch installs a package of this name, but a job that says it means `torch.cuda` or `.cuda()`."""
_NATIVE_READERS = {
    "from_file", "read_file", "read_image", "decode_image", "read_video", "mmread", "truetype",
    "PyTorchFileReader", "PackageImporter", "FileStore", "SharedMemory", "ShareableList",
}  # fmt: skip
_NATIVE_CLOCKS = {"now", "utcnow", "datetime64", "st_atime", "st_atime_ns", "getatime"}
"""Methods and fields of native types, which cannot be observed."""


class Imports:
    """Code is *foreign* if it is the user's, or of a package that is not known and that the user imported."""

    def __init__(self, journal: Journal, files: Files, places: set[str]) -> None:
        self._journal, self._files = journal, files
        self._job_packages = {_package_of(place) or place.partition(".")[0] for place in places}
        self._foreign_installed: set[str] = set()
        self._foreign_names: set[str] = set()
        self._native_packages: set[str] = set()

    def watch(self) -> dict[str, Callable[..., None]]:
        """Returns the handlers of audit events."""
        self._note_interpreter()
        get_code = importlib.machinery.SourceFileLoader.get_code

        def watched_code(loader: Any, name: str) -> CodeType | None:
            path = loader.get_filename(name)
            self._files.note_read(path)
            if is_installed(path) or path.startswith(OWN_FOLDER) or _has_newer_bytecode(path):
                return get_code(loader, name)
            return loader.source_to_code(loader.get_data(path), path)

        importlib.machinery.SourceFileLoader.get_code = watched_code  # type: ignore[method-assign,assignment]
        return {"exec": self._on_exec, "import": self._on_import}

    def is_foreign(self, frame: FrameType) -> bool:
        """Generated code, which has no file, counts as whoever runs it."""
        for each in stack(frame):
            file = each.f_code.co_filename
            if is_stdlib(file) or file.startswith(OWN_FOLDER):
                return False
            if not file.startswith("<"):
                return file in self._foreign_installed or not is_installed(file)
        return False

    def _is_loaded_by_foreign_code(self) -> bool:
        outside = (frame for frame in stack(sys._getframe(1)) if not is_stdlib(frame.f_code.co_filename))
        return self.is_foreign(next(outside, sys._getframe()))

    def _note_interpreter(self) -> None:
        """What was read before there was anything to watch it."""
        self._journal.record("interpreter", sys.executable)
        self._files.note_program(sys.executable)
        self._files.note_read(os.path.join(sys.prefix, "pyvenv.cfg"))
        for folder in (*sys.path, site.getusersitepackages(), *sys.path_importer_cache):
            self._files.note_listing(folder, "modules")
        for folder in sys.path:
            self._files.note_read(folder)  # It may be a zip file.
            for file in pathlib.Path(folder).glob("*.pth") if is_installed(folder + "/") else ():
                self._files.note_read(file)
        for module in list(sys.modules.values()):
            self._files.note_read(getattr(module, "__file__", None))

    def _on_exec(self, code: Any) -> None:
        if not self._journal.in_job or not isinstance(code, CodeType):
            return
        file = code.co_filename
        package = _package_of(file)
        if is_stdlib(file) or file.startswith(OWN_FOLDER) or package in _KNOWN_PACKAGES:
            return
        if package or file.startswith("<"):
            if not (package and package in self._job_packages) and not self._is_loaded_by_foreign_code():
                return
            self._foreign_installed.add(file)
        self._foreign_names.update(_names_in(code))
        self._check_names()

    def _on_import(self, name: str, extension_file: str | None, *_: Any) -> None:
        if not extension_file or "lib-dynload" in extension_file:
            return
        self._files.note_read(extension_file)
        package = name.partition(".")[0]
        if package in _TRANSPARENT_PACKAGES:
            return
        self._native_packages.add(package)
        if self._journal.in_job and self._is_loaded_by_foreign_code():
            self._refuse_native(package)
        self._check_names()

    def _check_names(self) -> None:
        for name in sorted(self._foreign_names & (self._native_packages - _NAMESAKES | _NATIVE_READERS)):
            self._refuse_native(name)
        for name in sorted(self._foreign_names & _NATIVE_CLOCKS):
            self._journal.record("unkeyable", f"it uses {name}, which can tell the time")

    def _refuse_native(self, name: str) -> None:
        self._journal.record("unkeyable", f"it uses {name}, whose native code can read files unseen")


def _package_of(file: str) -> str:
    """Empty unless the file belongs to an installed package."""
    _, found, inner = file.rpartition("-packages/")
    return inner.partition("/")[0].removesuffix(".py") if found and is_installed(file) else ""


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (name.partition(".")[0] for name in code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _has_newer_bytecode(source: str) -> bool:
    """Python itself compares only the size and whole seconds, so it can run the text before a quick edit."""
    with contextlib.suppress(OSError):
        changed = max(_stat(source).st_ctime_ns, _lstat(source).st_ctime_ns)
        return _stat(importlib.util.cache_from_source(source)).st_mtime_ns > changed
    return False
