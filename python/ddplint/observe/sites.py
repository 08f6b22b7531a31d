"""Places in the user's code, and in the libraries that it calls."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import sysconfig
import traceback
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import NamedTuple

from ddplint.folders import OWN_FOLDER, is_installed
from ddplint.host.sandbox import is_transient

MAX_FRAMES = 32
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_CONSOLE_SCRIPTS = sysconfig.get_path("scripts") + os.sep


def folder_of(package: str) -> str:
    """Without importing it. The trailing separator keeps torchvision from matching torch."""
    spec = importlib.util.find_spec(package)
    return os.path.dirname(spec.origin if spec and spec.origin else os.devnull) + os.sep


TORCH_FOLDER = folder_of("torch")
_DEPRECATED = folder_of("typing_extensions") + "typing_extensions.py"
"""Its decorator stands between the job and some of torch's functions."""
_MACHINERY = (OWN_FOLDER, TORCH_FOLDER, folder_of("numpy"), folder_of("deepspeed"), _DEPRECATED)


class Frame(NamedTuple):
    file: str
    line: int
    column: int = 0
    end_column: int = 0
    function: str = ""


@dataclass(frozen=True)
class Stack:
    """Frames, innermost first."""

    frames: tuple[Frame, ...] = ()

    @property
    def site(self) -> Frame:
        return self.frames[0] if self.frames else Frame("", 0)


def is_library(file: str) -> bool:
    return is_installed(file) or file.startswith(_CONSOLE_SCRIPTS)


@functools.cache
def is_stdlib(file: str) -> bool:
    return file.startswith("<") or (file.startswith(_STDLIB) and not is_library(file))


@functools.cache
def is_machinery(file: str) -> bool:
    """Whether a line in `file` would tell the user nothing about their job."""
    return is_stdlib(file) or file.startswith(_MACHINERY)


def is_user_code(file: str) -> bool:
    return not is_machinery(file) and not is_library(file)


# Keyed by id because equal code objects can come from different files; the value keeps it alive.
_frames: dict[tuple[int, int], tuple[Frame, CodeType]] = {}
_positions: dict[int, list[tuple[int | None, ...]]] = {}


def describe(frame: FrameType) -> Frame:
    return _describe(frame, frame.f_code)


def _describe(frame: FrameType, code: CodeType) -> Frame:
    key = id(code), frame.f_lasti
    if key not in _frames:
        column = end_column = 0
        if sys.version_info >= (3, 11):
            if id(code) not in _positions:
                _positions[id(code)] = list(code.co_positions())
            line, end_line, start, end = _positions[id(code)][frame.f_lasti // 2]
            if start is not None and end is not None:
                column, end_column = start + 1, end + 1 if end_line == line else 0
        _frames[key] = Frame(code.co_filename, frame.f_lineno or 0, column, end_column, code.co_name), code
    return _frames[key][0]


def here(limit: int = MAX_FRAMES) -> Stack:
    frames: list[Frame] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(frames) < limit:
        code = frame.f_code  # Read once, since each read calls the audit hooks.
        if not is_machinery(code.co_filename):
            frames.append(_describe(frame, code))
        frame = frame.f_back
    return Stack(tuple(frames))


def stack_of(error: BaseException) -> Stack:
    """Where it was raised."""
    frames = traceback.StackSummary.extract(traceback.walk_tb(error.__traceback__), lookup_lines=False)
    own = (frame for frame in reversed(frames) if not is_machinery(frame.filename))
    return Stack(tuple(Frame(frame.filename, frame.lineno or 0, function=frame.name) for frame in own))


def at_line(stack: Stack) -> str:
    """For the end of a message: the innermost line that the user can open, their own if there is one."""
    lasting = [frame for frame in stack.frames if not is_transient(frame.file)]
    frame = next((each for each in lasting if not is_library(each.file)), lasting[0] if lasting else None)
    return f", at {frame.file}:{frame.line}" if frame else ""


def importing_library() -> FrameType | None:
    """The frame of an installed module, if the caller runs only because that is being imported."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_code(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return frame
        frame = frame.f_back
    return None


def is_importing_library() -> bool:
    return importing_library() is not None


def packages_on_stack() -> list[str]:
    """The top-level packages of the calling functions, innermost first."""
    names: dict[str, None] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_machinery(frame.f_code.co_filename):
            spec = frame.f_globals.get("__spec__")
            names[(spec.name if spec else "__main__").partition(".")[0]] = None
        frame = frame.f_back
    return list(names)
