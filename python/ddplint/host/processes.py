"""Forks that never outlive their parent."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import random
import signal
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn, TypeVar

_PR_SET_PDEATHSIG = 1
_Result = TypeVar("_Result")
_libc = ctypes.CDLL(None)
_fork, _exit = os.fork, os._exit  # A job may patch anything.
_get_state, _set_state = random.getstate, random.setstate


def end_with_parent(number: int = signal.SIGKILL) -> None:
    """Have this signal sent when the parent ends; 0 for none."""
    _libc.prctl(_PR_SET_PDEATHSIG, number)


def split() -> int:
    """As `os.fork`, except that `random` is not seeded anew."""
    parent, state, child = os.getpid(), _get_state(), _fork()
    if not child:
        _set_state(state)
        end_with_parent()
        if os.getppid() != parent:
            _exit(1)
    return child


def end_after(work: Callable[[], object]) -> NoReturn:
    status = 1
    try:
        work()
        status = 0
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        _exit(status)


def fork(work: Callable[[], object]) -> int:
    """Run `work` in a child that ends with it, and return the child's id."""
    return split() or end_after(work)


def flush_output() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            assert stream
            stream.flush()


def file_positions() -> dict[int, int]:
    """A fork shares these with its parent, so its reads would skip the parent's data."""
    positions = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def restore_file_positions(positions: dict[int, int]) -> None:
    for descriptor, position in positions.items():
        with contextlib.suppress(OSError):
            os.lseek(descriptor, position, os.SEEK_SET)


def describe_end(status: int) -> str:
    return describe_exit(os.waitstatus_to_exitcode(status))


def describe_exit(code: int) -> str:
    """`code` is negative for a signal."""
    if code >= 0:
        return f"ended with status {code}"
    if code == -signal.SIGPWR:  # From analyzer/support/keeper.cpp.
        return "took too much memory; --max-memory sets the limit"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"was killed by {name}" + (", as happens when memory runs out" if code == -signal.SIGKILL else "")


def result_of_fork(work: Callable[[], _Result]) -> _Result:
    """Whatever else `work` changes in the process ends with the fork."""
    reading, writing = os.pipe()

    def answer() -> None:
        result = work()
        with open(writing, "wb") as pipe:
            pickle.dump(result, pipe)

    positions, child = file_positions(), fork(answer)
    os.close(writing)
    with open(reading, "rb") as pipe:
        data = pipe.read()
    status = os.waitpid(child, 0)[1]
    restore_file_positions(positions)
    if not data:
        raise ChildProcessError(f"its process {describe_end(status)}")
    return pickle.loads(data)
