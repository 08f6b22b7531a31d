"""Whose a file is. The cache asks before torch is loaded, so this must not import it."""

from __future__ import annotations

import os

OWN_FOLDER = os.path.dirname(__file__) + os.sep


def is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path
