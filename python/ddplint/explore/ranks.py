"""The explorer's handle on one or two rank processes, whose collectives it relays."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from ddplint.explore.link import OFFER, Link
from ddplint.explore.protocol import OUT_OF_TIME, Owner, Plan, Record
from ddplint.host import processes
from ddplint.job_error import JobError


class Ranks:
    def __init__(self, count: int, deadline: float) -> None:
        self.count, self.deadline = count, deadline
        self._channels: list[Connection] = []
        self._branched = False
        self._pids: list[int] = []
        self._imports: dict[str, None] = {}

    def start(self) -> tuple[int, Link] | None:
        """Fork the ranks. Each of them returns its number and link, and the explorer None."""
        for rank in range(self.count):
            ours, theirs = multiprocessing.Pipe()
            if not (child := processes.split()):
                os.setpgid(0, 0)
                return rank, Link(theirs)
            theirs.close()
            self._pids.append(child)
            self._channels.append(ours)
        return None

    def kill(self) -> None:
        """Does not wait: a large model's process takes a while to give its memory back."""
        for pid in self._pids:
            for kill in (os.killpg, os.kill):  # The group holds whatever the job started.
                with contextlib.suppress(ProcessLookupError):
                    kill(pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        for pid in self._pids:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

    def branch(self) -> None:
        """Remember the present state, unless one is remembered already."""
        if not self._branched:
            self._tell("branch", [list(self._imports)] * self.count)
        self._branched = True

    def rewind(self) -> None:
        """Undo the steps since `branch`."""
        if self._branched:
            self._tell("rewind", [None] * self.count)
        self._branched = False

    def undo(self) -> None:
        """Take back the last step, whose records allow that."""
        self._tell("undo", [None] * self.count)

    def step(self, plans: Sequence[Plan]) -> list[Record]:
        self._tell("step", plans)
        records: list[Record] = self.collect()
        for record in records:
            self._imports.update(dict.fromkeys(record.imported))
        return records

    def owners(self) -> dict[str, Owner]:
        self._tell("owners", [None] * self.count)
        return self.collect()[0]

    def _tell(self, command: str, arguments: Sequence[Any]) -> None:
        for channel, argument in zip(self._channels, arguments, strict=True):
            channel.send((command, argument))

    def _receive_all(self, ranks: Iterable[int]) -> dict[int, tuple[str, Any]]:
        """In the order of arrival: a rank that has failed may be all that the other waits for."""
        awaited, messages = {self._channels[rank]: rank for rank in ranks}, {}
        while awaited:
            ready: list[Any] = wait(list(awaited), max(self.deadline - time.monotonic(), 0))
            if not ready:
                raise JobError(OUT_OF_TIME)
            rank = awaited.pop(ready[0])
            messages[rank] = self._receive(rank)
        return dict(sorted(messages.items()))

    def _receive(self, rank: int) -> tuple[str, Any]:
        try:
            kind, value = self._channels[rank].recv()
        except (EOFError, ConnectionError):
            _, status = os.waitpid(self._pids[rank], 0)
            raise JobError(f"the job's process {processes.describe_end(status)}") from None
        if kind == "restart":
            raise value
        if kind == "failed":
            raise JobError(value)
        return kind, value

    def collect(self) -> list[Any]:
        """Each rank's answer. A collective that the peer does not match gets no values."""
        mail: list[deque[Any]] = [deque() for _ in range(self.count)]
        messages = self._receive_all(range(self.count))
        while waiting := {rank: value for rank, (kind, value) in messages.items() if kind == "collective"}:
            replies: dict[int, Any] = {}
            for rank, (signature, values) in waiting.items():
                if signature == "send":
                    mail[1 - rank].append(values)
                    replies[rank] = None
                elif signature == "recv":
                    if mail[rank]:
                        replies[rank] = mail[rank].popleft()
                elif 1 - rank in waiting and waiting[1 - rank][0] == signature:
                    replies[rank] = waiting[1 - rank][1]
            offering = [rank for rank, (signature, _) in waiting.items() if signature[0] == OFFER]
            replies = replies or dict.fromkeys(offering or waiting)
            for rank, reply in replies.items():
                self._channels[rank].send(reply)
            messages.update(self._receive_all(replies))
        return [value for _, value in messages.values()]
