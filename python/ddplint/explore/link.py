"""A rank process's end of its channel to the explorer.

`branch` forks. The child serves commands until `rewind`, and the parent then goes on from the
state that it had, so an alternative leaves no trace.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from multiprocessing.connection import Connection
from typing import Any

from ddplint.explore.protocol import Record
from ddplint.host import processes

OFFER = "offer"
_REWOUND = 97
"""Not 0, which a job that calls `os._exit` is likely to use."""


class Link:
    def __init__(self, channel: Connection) -> None:
        self._channel, self._pid = channel, os.getpid()
        self._unanswered = self._branching = False
        os.register_at_fork(after_in_child=self._let_go)

    def _let_go(self) -> None:
        """The explorer learns of a crash when the channel closes, so the job's own forks must not hold it."""
        if not self._branching:
            self._channel.close()

    @property
    def is_ours(self) -> bool:
        """False in a process that the job itself forked."""
        return os.getpid() == self._pid

    def send(self, kind: str, value: Any) -> None:
        if not self.is_ours:
            os._exit(0)
        processes.flush_output()
        self._channel.send((kind, value))

    def ask(self, kind: str, value: Any) -> Any:
        self.send(kind, value)
        return self._channel.recv()

    def exchange(self, signature: str, values: Any) -> Any:
        reply = self.ask("collective", (signature, values))
        self._unanswered |= reply is None and signature != "send"
        return reply

    def offer(self, subject: Any, values: Any) -> Any:
        """The peer's values if it makes the same offer now. Unlike a collective, it needs no match."""
        return self.ask("collective", ((OFFER, subject), values))

    def report(self, record: Record) -> None:
        record.unanswered, self._unanswered = self._unanswered, False
        self.send("done", record)

    def next_command(self) -> tuple[str, Any]:
        while True:
            command, argument = self._channel.recv()
            if command == "rewind":
                os._exit(_REWOUND)
            if command != "branch":
                return command, argument
            self._branch(argument)

    def _branch(self, imports: list[str]) -> None:
        # What a step imports on first use would otherwise be imported again in every fork.
        for name in imports:
            if name not in sys.modules:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
        positions = processes.file_positions()
        self._branching = True
        child = processes.split()
        self._branching = False
        if not child:
            self._pid = os.getpid()
            return
        _, status = os.waitpid(child, 0)
        processes.restore_file_positions(positions)
        if os.waitstatus_to_exitcode(status) != _REWOUND:
            self.send("failed", f"the job's process {processes.describe_end(status)}")
