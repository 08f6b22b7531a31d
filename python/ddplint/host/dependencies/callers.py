"""Notices calls of functions that raise no audit event, and finds who made them."""

from __future__ import annotations

import os
import pathlib
import posix
import random
import sys
import sysconfig
from collections.abc import Callable, Container, Iterator
from types import FrameType
from typing import Any

from ddplint import folders

_STDLIB = sysconfig.get_path("stdlib") + os.sep
_OBSERVERS = os.path.dirname(__file__) + os.sep
_ABILITIES = (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids)


def is_installed(path: str) -> bool:
    return folders.is_installed(path) or path.startswith(_STDLIB)


def is_stdlib(file: str) -> bool:
    return file.startswith(("<frozen ", _STDLIB)) and not folders.is_installed(file)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """From `frame` outwards, without the frames that only record."""
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_OBSERVERS):
            yield frame
        frame = frame.f_back


def caller(past: Container[str] = ()) -> FrameType:
    """The nearest frame outside the modules `past`."""
    start = sys._getframe(1)
    return next((frame for frame in stack(start) if module_of(frame) not in past), start)


class _Observed:
    """Stands in for a builtin. Unlike a function, it does not become a method in a class."""

    def __init__(self, original: Callable[..., Any], before: Callable[..., None]) -> None:
        self.__wrapped__, self._before = original, before
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__ = original.__module__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._before(*args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


def observe(module: Any, name: str, before: Callable[..., None]) -> None:
    """Call `before` with the arguments of each call of `module.name`."""
    original = getattr(module, name)
    observed = _Observed(original, before)
    # These keep references of their own; pathlib does so in Python 3.10.
    for owner in (module, posix, random, getattr(pathlib, "_NormalAccessor", module)):
        for alias in [alias for alias, value in vars(owner).items() if value is original]:
            setattr(owner, alias, observed)
    for able in _ABILITIES:
        if original in able:
            able.add(observed)
