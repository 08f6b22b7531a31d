"""The lines that say where a rank is."""

from __future__ import annotations

import linecache
import sys
import threading
from collections.abc import Iterable
from types import FrameType
from typing import Any

from ddplint.observe.sites import Frame, describe, is_library, is_machinery


def describe_places(frames: Iterable[Frame]) -> list[dict[str, Any]]:
    """The innermost line outside torch, and then the user's own lines that led there."""
    shown: list[Frame] = []
    for frame in frames:
        if not is_machinery(frame.file) and not (shown and is_library(frame.file)):
            shown.append(frame)
    return [
        {
            "file": frame.file,
            "line": frame.line,
            "text": linecache.getline(frame.file, frame.line).strip(),
            "library": is_library(frame.file),
        }
        for frame in shown
    ]


def current_places() -> list[dict[str, Any]]:
    """Those of the main thread where this one has none, as autograd's thread for a GPU does not."""
    return _places_of(sys._getframe()) or _places_of(
        sys._current_frames().get(threading.main_thread().ident or 0)
    )


def _places_of(frame: FrameType | None) -> list[dict[str, Any]]:
    frames = []
    while frame is not None:
        frames.append(describe(frame))
        frame = frame.f_back
    return describe_places(frames)
