"""What a path is, in a line. Must equal `signature` in sandbox/signature.h."""

from __future__ import annotations

import enum
import os
import stat

MISSING = "missing"
_stat, _lstat, _readlink = os.stat, os.lstat, os.readlink  # From before they are observed.


class Detail(enum.Enum):
    """What is described by inode, size and times, and not by its type alone."""

    NOTHING = enum.auto()
    FILES = enum.auto()
    EVERYTHING = enum.auto()


def signature(path: str, detail: Detail) -> str:
    link = ""
    try:
        status = _lstat(path)
        if stat.S_ISLNK(status.st_mode):
            link = f"{_describe(status, detail)} {_readlink(path)} "
            status = _stat(path)
    except OSError:
        return link + MISSING
    return link + _describe(status, detail)


def file_type(path: str) -> int:
    """As `stat.S_IFREG`, after following links; 0 if there is nothing."""
    try:
        return stat.S_IFMT(_stat(path).st_mode)
    except OSError:
        return 0


def _describe(status: os.stat_result, detail: Detail) -> str:
    kind = stat.S_IFMT(status.st_mode)
    if detail is Detail.EVERYTHING or (detail is Detail.FILES and kind == stat.S_IFREG):
        return f"{kind} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return str(kind)
