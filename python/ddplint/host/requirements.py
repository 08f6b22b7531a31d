"""Whether this interpreter has what capture needs."""

from __future__ import annotations

import importlib
import re
import sys

OLDEST_TORCH = (2, 6)


def why_unusable() -> str:
    """Empty if it has. Imports torch."""
    for package in ("torch", "numpy"):
        try:
            importlib.import_module(package).__version__  # noqa: B018 (a bare folder of that name imports too)
        except Exception as error:  # A missing CUDA library is an OSError.
            return f"{sys.executable} cannot import {package} ({error}); --python names another interpreter"
    version = sys.modules["torch"].__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        return f"torch {version} is too old; ddplint needs {'.'.join(map(str, OLDEST_TORCH))} or later"
    return ""
