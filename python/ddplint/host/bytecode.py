"""Keeps the bytecode of installed packages, which the sandbox would throw away after every run.

Some installers leave compiling to the first import, and that takes torch many seconds. The bytecode
goes to ddplint's own cache, and only if it was compiled from a real file that the job has not touched.
"""

from __future__ import annotations

import contextlib
import os
import sysconfig
from importlib.machinery import SourceFileLoader
from typing import Any

from ddplint.folders import OWN_FOLDER, is_installed
from ddplint.host.sandbox import bypassed

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_stat = os.stat  # Before the cache's recorder watches it.


def keep_in(folder: str) -> None:
    get_data, set_data = SourceFileLoader.get_data, SourceFileLoader.set_data

    def get_kept(loader: SourceFileLoader, path: str) -> bytes:
        if _is_kept(loader, path):
            with contextlib.suppress(OSError), bypassed():
                return get_data(loader, folder + path)
        return get_data(loader, path)

    def set_kept(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if not (_is_kept(loader, path) and _is_real(loader.path)):
            return set_data(loader, path, data, **options)
        with bypassed():
            return set_data(loader, folder + path, data, **options)

    SourceFileLoader.get_data = get_kept  # type: ignore[method-assign,assignment]
    SourceFileLoader.set_data = set_kept  # type: ignore[method-assign,assignment]


def _is_kept(loader: SourceFileLoader, path: object) -> bool:
    """A loader of another class may rewrite the code."""
    return (
        type(loader) is SourceFileLoader
        and isinstance(path, str)
        and path.startswith(os.sep)
        and path.endswith(".pyc")
        and (is_installed(loader.path) or loader.path.startswith((OWN_FOLDER, _STANDARD_LIBRARY)))
    )


def _is_real(source: str) -> bool:
    try:
        seen = _stat(source)
        with bypassed():
            return os.path.samestat(seen, _stat(source))
    except OSError:
        return False
