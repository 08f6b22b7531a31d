"""A rank process's end of its channel to the explorer, which forks of the rank take turns at.

`branch` forks. The child serves commands until `rewind`, and the parent then goes on from the state
that it had, so an alternative leaves no trace. `snapshot` is the reverse: the parent goes on, with
its threads, and the child sleeps until a `visit`, and again after `leave`.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any, NamedTuple

from ddplint.explore.protocol import Issue
from ddplint.host import processes
from ddplint.observe.sites import here

WHERE_SIGNAL = signal.SIGURG
"""Asks a rank which line it is at. Other programs ignore it."""
_REWOUND = 97
"""Not 0, which a job that calls `os._exit` is likely to use."""


class _Turns(NamedTuple):
    """The two pipes on which a rank and its snapshot hand the channel over."""

    give: int
    take: int

    def hand_over(self) -> bool:
        """Sleeps until the other hands it back. False if that one has died."""
        positions = processes.file_positions()
        with contextlib.suppress(BrokenPipeError):
            os.write(self.give, b".")
        is_alive = bool(os.read(self.take, 1))
        processes.restore_file_positions(positions)
        return is_alive


class Link:
    def __init__(self, channel: Connection) -> None:
        self._channel, self._pid = channel, os.getpid()
        self._is_forking = False
        self._issues: list[Issue] = []
        self._lock = threading.RLock()
        self._snapshot: int | None = None
        self._turns: _Turns | None = None
        os.register_at_fork(after_in_child=self._let_go)
        signal.signal(WHERE_SIGNAL, self._tell_where)

    def _tell_where(self, number: int, frame: FrameType | None) -> None:
        is_waiting = any(each.f_code.co_filename == __file__ for each, _ in traceback.walk_stack(frame))
        if self.is_ours and not is_waiting:
            with contextlib.suppress(OSError):  # The job may have closed every file.
                self.ask("where", here())

    def _let_go(self) -> None:
        """The explorer learns of a crash when the channel closes, so the job's own forks must not hold it."""
        if not self._is_forking:
            self._channel.close()

    @property
    def is_ours(self) -> bool:
        """False in a process that the job itself forked."""
        return os.getpid() == self._pid

    def issue(self, issue: Issue) -> None:
        """It goes with the next message, so that the explorer hears of all in a fixed order."""
        self._issues.append(issue)

    def send(self, kind: str, value: Any) -> None:
        if not self.is_ours:
            os._exit(0)
        processes.flush_output()
        with self._lock:
            issues, self._issues = self._issues, []
            self._channel.send((kind, value, issues))

    def ask(self, kind: str, value: Any = None) -> Any:
        with self._lock:
            self.send(kind, value)
            return self._channel.recv()

    def conclude(self, value: Any = None) -> tuple[str, Any]:
        """Answer the last command, and return the next one that is not about forks."""
        with self._lock:
            self.send("done", value)
            return self.next_command()

    def next_command(self) -> tuple[str, Any]:
        with self._lock:
            while True:
                command, argument = self._channel.recv()
                if command == "rewind":
                    os._exit(_REWOUND)
                elif command == "branch":
                    self._branch(argument)
                elif command == "snapshot":
                    self._take_snapshot()
                elif command in ("visit", "leave"):
                    self._hand_over()
                else:
                    return command, argument

    def _fork(self) -> int:
        self._is_forking = True
        child = processes.split()
        self._is_forking = False
        if not child:
            self._pid = os.getpid()
        return child

    def _branch(self, imports: list[str]) -> None:
        # What a step imports on first use would otherwise be imported again in every fork.
        for name in imports:
            if name not in sys.modules:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
        positions = processes.file_positions()
        if child := self._fork():
            _, status = os.waitpid(child, 0)
            processes.restore_file_positions(positions)
            if os.waitstatus_to_exitcode(status) != _REWOUND:
                self.send("ended", status)

    def _take_snapshot(self) -> None:
        if self._snapshot and self._turns:
            os.kill(self._snapshot, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._snapshot, 0)
            for descriptor in self._turns:
                os.close(descriptor)
        positions = processes.file_positions()
        (child_takes, parent_gives), (parent_takes, child_gives) = os.pipe(), os.pipe()
        child, parent = _Turns(child_gives, child_takes), _Turns(parent_gives, parent_takes)
        self._snapshot = self._fork()
        self._turns, others = (parent, child) if self._snapshot else (child, parent)
        for descriptor in others:
            os.close(descriptor)
        if not self._snapshot:
            if not os.read(child.take, 1):
                os._exit(0)
            processes.restore_file_positions(positions)

    def _hand_over(self) -> None:
        assert self._turns
        if not self._turns.hand_over():
            if not self._snapshot:
                os._exit(0)
            self.send("ended", os.waitpid(self._snapshot, 0)[1])
