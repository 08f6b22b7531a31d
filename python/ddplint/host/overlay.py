"""Makes this process see edited copies in place of some source files, which stay as they are."""

from __future__ import annotations

import io
import linecache
import os
import tokenize
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any


def install(folder: str) -> None:
    """`folder` mirrors the file system: FOLDER/home/me/model.py stands in for /home/me/model.py."""
    copies = {
        os.sep + str(copy.relative_to(folder)): str(copy)
        for copy in Path(folder).rglob("*")
        if copy.is_file()
    }
    get_code, open_code, open_source = SourceFileLoader.get_code, io.open_code, tokenize.open

    def redirect(path: Any) -> Any:
        return copies.get(os.path.realpath(path), path)

    def get_edited_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        copy = redirect(loader.path)
        if copy == loader.path:
            return get_code(loader, name)
        # Bytecode is neither read nor written: the cache belongs to the real file.
        return compile(Path(copy).read_bytes(), loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_edited_code  # type: ignore[method-assign,assignment]
    io.open_code = lambda path: open_code(redirect(path))  # For runpy.
    tokenize.open = lambda filename: open_source(redirect(filename))  # For linecache and inspect.
    linecache.clearcache()
