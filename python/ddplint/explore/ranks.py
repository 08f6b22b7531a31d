"""The explorer's handle on the rank processes: it commands them, and lets them meet in collectives."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any

from ddplint.explore.link import WHERE_SIGNAL, Link
from ddplint.explore.protocol import Error, Gap, GapKind, Issue, Owner, Plan, Record
from ddplint.explore.relay import Relay
from ddplint.host import interim, processes
from ddplint.host.sandbox import Snapshot
from ddplint.job_error import JobError
from ddplint.observe.sites import Stack, at_line

MAX_STEPS_AHEAD = 256
"""How many steps some ranks may take while another waits for them in one collective."""
SECONDS_AFTER_ERROR = 30
_POLL_SECONDS = 0.05
_SECONDS_TO_TELL_WHERE = 0.5


class CutShort(JobError):
    """The ranks cannot go on. That is an error only if no step has been recorded."""

    def __init__(self, kind: GapKind, reason: str, stack: Stack | None = None) -> None:
        self.kind, self.reason, self.stack = kind, reason, stack or Stack()
        super().__init__(reason + at_line(self.stack))

    def gap(self, activity: str) -> Gap:
        return Gap(self.kind, f"{activity} and all after it were not explored: {self.reason}", self.stack)


class RankRaised(Exception):
    """One rank's error ends the step: the others may wait for it on a channel of the job's own."""

    def __init__(self, error: Error, record: Record) -> None:
        self.error, self.record = error, record


class Ranks:
    def __init__(self, count: int, noun: str, deadline: float) -> None:
        self.count, self.noun, self.deadline = count, noun, deadline
        self.has_lost_step = False
        """Some ranks ran too far ahead of one that waited, so the last records do not belong together."""
        self._raised: tuple[RankRaised, float] | None = None
        """A later rank's error, and until when the first rank may take to show whether it has it too."""
        self._next_poll = 0.0
        self._has_uneven_loops = False
        self._channels: list[Connection] = []
        self._pids: list[int] = []
        self._imports: dict[str, None] = {}
        self._relay = Relay(count)
        # What the ranks have written and have left open belongs to their state too.
        self._branched: tuple[Snapshot, Relay] | None = None
        self._snapshot: tuple[Snapshot, Relay] | None = None

    def start(self) -> tuple[int, Link] | None:
        """Fork the ranks. Each of them returns its position and link, and the explorer None."""
        for position in range(self.count):
            ours, theirs = multiprocessing.Pipe()
            if not (child := processes.split()):
                os.setpgid(0, 0)
                return position, Link(theirs)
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

    def take_snapshot(self) -> None:
        self._snapshot = Snapshot(), self._relay.copy()
        self._tell("snapshot")

    @contextlib.contextmanager
    def visiting_snapshot(self) -> Iterator[None]:
        """Inside, the commands go to the ranks as they were at the snapshot, which moves on with them."""
        self._swap("visit")
        yield
        self.rewind()
        self._swap("leave")

    def _swap(self, command: str) -> None:
        assert self._snapshot
        (files, relay), self._snapshot = self._snapshot, (Snapshot(), self._relay)
        files.restore()
        self._relay = relay
        self._tell(command)

    def branch(self) -> None:
        """Remember the present state, unless one is remembered already."""
        if not self._branched:
            self._branched = Snapshot(), self._relay.copy()
            self._tell("branch", [list(self._imports)] * self.count)

    def rewind(self) -> None:
        """Undo the steps since `branch`."""
        if self._branched:
            self._tell("rewind")
            (files, self._relay), self._branched = self._branched, None
            files.restore()

    def undo(self) -> None:
        """Take back the last step, whose records allow that."""
        self._tell("undo")

    def advance(self, skipped: int, backwards: int) -> None:
        """Begin the next step, and run it to the end of that many backwards."""
        self._tell("advance", [(skipped, backwards)] * self.count)
        self.collect()

    def step(self, plans: Sequence[Plan], stops_at_error: bool = False) -> list[Record]:
        self._raised = None
        self._tell("step", [replace(plan, has_uneven_loops=self._has_uneven_loops) for plan in plans])
        records: list[Record] = self.collect(stops_at_error)
        for record in records:
            self._imports.update(dict.fromkeys(record.imported))
            self._has_uneven_loops |= record.progress.ranges != records[0].progress.ranges
        return records

    def owners(self) -> dict[str, Owner]:
        self._tell("owners")
        return self.collect()[0]

    def _tell(self, command: str, arguments: Sequence[Any] | None = None) -> None:
        for channel, argument in zip(self._channels, arguments or [None] * self.count, strict=True):
            channel.send((command, argument))

    def collect(self, stops_at_error: bool = False) -> list[Any]:
        """Each rank's answer to the last command."""
        messages = self._receive_all(range(self.count), stops_at_error)
        steps_ahead, is_stuck = 0, False
        while True:
            waits = {rank: (rank, value) for rank, (kind, value) in messages.items() if kind == "wait"}
            ended = [rank for rank, (kind, _) in messages.items() if kind == "boundary"]
            unmet = {rank: issue for rank, call in waits.items() if (issue := self._relay.open_issue(call))}
            replies: dict[int, Any]
            if len(unmet) < len(waits):
                replies = {rank: self._relay.claim(call) for rank, call in waits.items() if rank not in unmet}
            elif not is_stuck and (needed := self._needed(ended, unmet)):
                # The ranks' steps end in different places, so these take the next as part of this one.
                replies, steps_ahead = dict.fromkeys(needed, False), steps_ahead + 1
                is_stuck = self.has_lost_step = steps_ahead >= MAX_STEPS_AHEAD
            elif unmet:
                optional = [rank for rank, issue in unmet.items() if not issue.is_awaited]
                replies = dict.fromkeys(optional or [rank for rank in unmet if unmet[rank].is_offer] or unmet)
                self._relay.drop(waits[rank] for rank in replies)
                is_stuck |= not optional
            elif ended:
                replies = dict.fromkeys(ended, True)
            else:
                return [value for _, value in messages.values()]
            for rank, reply in replies.items():
                self._channels[rank].send(reply)
            messages.update(self._receive_all(replies, stops_at_error))

    def _needed(self, ended: list[int], unmet: dict[int, Issue]) -> list[int]:
        """Those at the end of their step without which another rank cannot get to the end of its own."""
        awaited = [issue for issue in unmet.values() if issue.is_awaited]
        if any(issue.sends is False and issue.peer < 0 for issue in awaited):  # Any rank may be the sender.
            return ended
        return [rank for rank in ended if awaited and self._relay.is_awaited(rank)]

    def _receive_all(self, ranks: Iterable[int], stops_at_error: bool) -> dict[int, tuple[str, Any]]:
        """In the order of arrival: a rank that has failed may be all that the others wait for."""
        awaited, messages = {self._channels[rank]: rank for rank in ranks}, {}
        while awaited:
            if self._raised and time.monotonic() > min(self._raised[1], self.deadline):
                raise self._raised[0]
            self._stop_if_due(list(awaited))
            ready: list[Any] = wait(list(awaited), _POLL_SECONDS)
            if not ready:
                continue
            rank = awaited.pop(ready[0])
            _, value, _ = messages[rank] = self._receive(rank)
            is_failure = isinstance(value, Record) and value.has_failed
            if stops_at_error and is_failure and value.error.event is None:
                raised = RankRaised(value.error, value)
                if rank == 0 or not value.error.summary:
                    raise raised
                self._raised = self._raised or (raised, time.monotonic() + SECONDS_AFTER_ERROR)
        for rank in sorted(messages):
            for issue in messages[rank][2]:
                self._relay.add(rank, issue)
        return {rank: messages[rank][:2] for rank in sorted(messages)}

    def _stop_if_due(self, busy: list[Connection]) -> None:
        if (now := time.monotonic()) < self._next_poll:
            return
        self._next_poll = now + _POLL_SECONDS
        if now > self.deadline:
            raise CutShort(
                "stopped",
                f"the {self.noun} did not finish in time; --timeout sets the limit",
                self._where(busy),
            )
        if interim.is_interrupted():
            raise CutShort("stopped", "interrupted", self._where(busy))

    def _where(self, busy: list[Connection]) -> Stack:
        """The line that one of these ranks is at; none if all are inside long native calls."""
        for pid in self._pids:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, WHERE_SIGNAL)
        ready: list[Any] = wait(busy, _SECONDS_TO_TELL_WHERE)
        with contextlib.suppress(EOFError, ConnectionError):
            for kind, value, _ in (channel.recv() for channel in ready):
                if kind == "where":
                    return value
        return Stack()

    def _receive(self, rank: int) -> tuple[str, Any, list[Issue]]:
        try:
            kind, value, issues = self._channels[rank].recv()
        except (EOFError, ConnectionError):
            kind, value, issues = "ended", os.waitpid(self._pids[rank], 0)[1], []
        if kind == "ended":
            raise CutShort("raised", f"the {self.noun}'s process {processes.describe_end(value)}")
        if kind == "restart":
            raise value
        if kind == "failed":
            raise JobError(value)
        return kind, value, issues
