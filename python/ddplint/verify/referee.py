"""Follows all ranks of one run, calls their audits, and ends the run once it is decided.

The ranks meet for an audit after each step. A meeting is called off while a rank is needed in one of
the job's collectives, and its step is audited at the next. So the audit never causes a hang of its
own, and its all-reduce never runs beside one of the job's that is stuck.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ddplint.host.ledger import Ledger
from ddplint.verify.channel import Channel, Message, pauses
from ddplint.verify.state_audits import StateAudits

_IDLE_SECONDS_AT_MEETING = 1
"""A rank that is idle for this long may be waiting for the others in some way that is not announced."""
_SETTLE_SECONDS = 0.03
"""A rank's sockets close just before its death can be seen, and its peer may raise over them."""
_STACK_SECONDS = 1


@dataclass
class _Rank:
    step: int = 0
    """The job's own number for it, which is higher than `steps_run` after a jump."""
    steps_run: int = 0
    steps_ended: int = 0
    meeting: int | None = None
    finished: bool = False
    left: bool = False
    connecting: Message | None = None
    """The call that makes a group, for which the ledger holds no rank up."""
    unused: list[str] = field(default_factory=list)
    batches: list[int] = field(default_factory=list)
    active_at: float = field(default_factory=time.monotonic)
    facts: dict[str, Any] = field(default_factory=dict)
    """What goes into the account as it came."""


class Referee:
    def __init__(self, channel: Channel, ledger: Ledger, ranks: int, stall: float, timeout: float) -> None:
        self.channel, self.ledger, self.stall = channel, ledger, stall
        self.ranks = [_Rank() for _ in range(ranks)]
        self._heard_at = time.monotonic()
        self._deadline = self._heard_at + timeout
        self._collectives: list[Message] = []
        self._names: dict[str, None] = {}
        self._names_sent = 0
        self._called_off = 0
        """The last meeting that was. A rank that comes to it later goes straight on."""
        self._closed = False
        self._parting: list[dict[str, Any]] = []
        self._audits: list[Message] = []
        self._states = StateAudits()

    def watch(self, look: Callable[[], None]) -> dict[str, Any]:
        """The run's account. `look` lets this process do its part as a host meanwhile."""
        waiting, end = pauses(), None
        while end is None:
            next(waiting)
            look()
            if self._listen():
                waiting = pauses()
                next(waiting)
            self._call_meetings()
            end = self._end()
        if end == "stopped":
            time.sleep(_SETTLE_SECONDS)
            look()
            self._listen()
        elif end != "finished":
            self._collect_stacks(look)
        mixing = self.ledger.mixing()
        return {
            "end": "mismatch" if self.ledger.state() == "mismatch" else end,
            "ranks": [self._describe(index) | rank.facts for index, rank in enumerate(self.ranks)],
            "parting": self._parting,
            "audits": self._audits,
            "mixing": mixing and self._collectives[mixing[0]] | {"parameters": mixing[1]},
            "states": self._states.account(),
        }

    def _listen(self) -> bool:
        heard = False
        for index, rank in enumerate(self.ranks):
            for message in self.channel.read(f"host{index}"):
                if (kind := message.pop("kind")) == "busy":
                    rank.active_at = time.monotonic()
                else:
                    rank.facts[kind] = message
            for message in self.channel.read(f"rank{index}"):
                self._note(index, message)
                self._heard_at = rank.active_at = time.monotonic()
                heard = True
        return heard

    def _note(self, index: int, message: Message) -> None:
        rank, kind = self.ranks[index], message.pop("kind")
        if kind == "collective":
            group, members, signature = (message.pop(key) for key in ("group", "members", "signature"))
            sends, peer, number = message.pop("sends"), message.pop("peer"), len(self._collectives)
            splits, carries = message.pop("splits"), message.pop("carries")
            self._collectives.append(message | {"step": rank.step, "carried": [name for *_, name in carries]})
            if sends is None:
                self.ledger.issue(index, group, members, signature, number, splits, carries)
            else:
                self.ledger.message(index, group, sends, peer, signature, number)
        elif kind in ("connecting", "connected"):
            rank.connecting = message | {"step": rank.step} if kind == "connecting" else None
            if rank.connecting and index in message["members"]:
                self.ledger.make_group(index, message["name"], message["members"], len(self._collectives))
                self._collectives.append(rank.connecting)
        elif kind == "step":
            rank.step, rank.steps_run = message["number"], rank.steps_run + 1
        elif kind == "arrived":
            rank.steps_ended += 1
            rank.meeting = rank.steps_ended if rank.steps_ended > self._called_off else None
            rank.unused = message["unused"]
            self._names.update(dict.fromkeys(message["names"]))
        elif kind == "finished":
            rank.finished, rank.facts[kind] = True, message
            self.ledger.finish(index)
        elif kind == "left":
            rank.left = True
        elif kind == "batch":
            rank.batches.append(message["digest"])
        elif kind == "state":
            self._states.note(message, rank.step)
        elif kind == "audit":
            self._audits.append(message)
        else:
            rank.facts[kind] = message

    def _call_meetings(self) -> None:
        present = [index for index, rank in enumerate(self.ranks) if rank.meeting]
        level = self.ledger.state() == "level"
        if level and not self._closed and all(rank.finished for rank in self.ranks):
            self._closed = True
            self._hold("last")
        elif level and len(present) == len(self.ranks):
            self._hold(str(self.ranks[0].meeting))
        elif any(map(self.ledger.is_awaited, present)):
            self._parting = self._parting or [self._describe(index) for index in range(len(self.ranks))]
            self._call_off()
        elif present and (any(r.finished for r in self.ranks) or self._all_idle(_IDLE_SECONDS_AT_MEETING)):
            self._call_off()

    def _hold(self, meeting: str) -> None:
        names, self._names_sent = list(self._names)[self._names_sent :], len(self._names)
        through = min(rank.steps_ended for rank in self.ranks)
        self.channel.publish(f"meeting/{meeting}", {"names": names, "through": through})
        self._adjourn()

    def _call_off(self) -> None:
        self._called_off = max(rank.meeting or 0 for rank in self.ranks)
        self.channel.publish(f"meeting/{self._called_off}", {"names": [], "through": 0})
        self._adjourn()

    def _adjourn(self) -> None:
        for rank in self.ranks:
            if rank.meeting:
                rank.meeting, rank.active_at = None, time.monotonic()

    def _waiting_in(self, index: int) -> Message | None:
        pending = self.ledger.pending(index)
        return self.ranks[index].connecting if pending is None else self._collectives[pending]

    def _is_free(self, index: int) -> bool:
        rank = self.ranks[index]
        return not rank.finished and not rank.meeting and self._waiting_in(index) is None

    def _all_idle(self, seconds: float) -> bool:
        """Whether no rank has spoken for so long, and none that could go on has used the CPU."""
        free = (rank.active_at for index, rank in enumerate(self.ranks) if self._is_free(index))
        return time.monotonic() - max([self._heard_at, *free]) > seconds

    def _end(self) -> str | None:
        state = self.ledger.state()
        if any("raised" in rank.facts or "died" in rank.facts for rank in self.ranks):
            return "stopped"
        if state in ("mismatch", "abandoned"):
            return state
        if all(rank.left for rank in self.ranks):
            return "finished"
        if any(rank.connecting for rank in self.ranks):
            can_move = any(rank.meeting or self._is_free(index) for index, rank in enumerate(self.ranks))
            state = "waiting" if can_move else "deadlock"
        if state == "deadlock" and self._all_idle(self.stall):
            return state
        # Before the first step it is usual for one rank to download while the others wait.
        if state == "waiting" and any(rank.step for rank in self.ranks) and self._all_idle(self.stall):
            return "idle"
        return "timeout" if time.monotonic() > self._deadline else None

    def _collect_stacks(self, look: Callable[[], None]) -> None:
        wanted = [index for index in range(len(self.ranks)) if self._is_free(index)]
        self.channel.publish("stacks", {"ranks": wanted})
        deadline = time.monotonic() + _STACK_SECONDS
        for _ in pauses():
            if time.monotonic() > deadline or all("stack" in self.ranks[index].facts for index in wanted):
                break
            look()
            self._listen()

    def _describe(self, index: int) -> dict[str, Any]:
        rank = self.ranks[index]
        return {
            "step": rank.step,
            "steps_run": rank.steps_run,
            "ended_step": rank.steps_ended == rank.steps_run > 0,
            "unused": rank.unused,
            "batches": rank.batches,
            "collective": self._waiting_in(index),
        }
