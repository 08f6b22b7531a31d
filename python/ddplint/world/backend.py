"""The simulated backend: records each collective and message, and gets its values from the other ranks.

It is a kernel under torch's c10d operators, so it hears of every call, from any thread and from C++.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from ddplint.explore.protocol import ON_HOST, Fields, Issue
from ddplint.host.ledger import ANY_RANK
from ddplint.observe.recorder import Recorder
from ddplint.observe.sites import here
from ddplint.observe.values import taint
from ddplint.patches import torch_private
from ddplint.patches.torch_private import unobserved
from ddplint.world import calls, delivery
from ddplint.world.calls import Call
from ddplint.world.devices import devices
from ddplint.world.world import Group

if TYPE_CHECKING:
    from ddplint.observe.sharding.cargo import Cargo
    from ddplint.world.simulated import SimulatedWorld

MAX_OPEN_WORKS = 4096
_NEEDING_NO_PEER = {"constructor", "buffers", "batch_norm"}
"""Ranks that nothing else tells apart learn nothing from each other in these."""


class Work(dist.Work):
    """A call that is under way."""

    def __init__(
        self, finish: Callable[[bool], int | None] = lambda blocks: None, result: Any = None
    ) -> None:
        super().__init__()
        self._finish, self._result = finish, result
        self._sender: int | None = None

    def wait(self, timeout: Any = None) -> bool:
        self._settle(blocks=True)
        return True

    def _settle(self, blocks: bool) -> None:
        sender = self._finish(blocks)
        self._sender = self._sender if sender is None else sender

    def is_completed(self) -> bool:
        self._settle(blocks=False)
        return True

    def get_future(self) -> Any:
        self._settle(blocks=False)
        future: Any = torch.futures.Future()
        future.set_result(self._result)
        return future

    def result(self) -> Any:
        return self._result

    def _source_rank(self) -> int:
        return self._sender or 0

    source_rank = _source_rank


class Backend:
    cargo: Cargo

    def __init__(self, world: SimulatedWorld, recorder: Recorder) -> None:
        self.world, self.recorder = world, recorder
        self.purpose = "job"
        self.is_stalled = False
        self.on_issue: Callable[[Call], None] = lambda call: None
        self.unsent = torch.zeros(0)
        """A collective of this tensor is one that the engine issues itself, by the setting."""
        self.on_delivery: Callable[[list[torch.Tensor], str, bool], None] = lambda *_: None
        self._numbers = itertools.count()
        self.recorded = 0
        # C++ holds only its own half of a Work, which needs the Python half when it is waited for.
        self._works: deque[Work] = deque(maxlen=MAX_OPEN_WORKS)
        self._kernels = torch_private.intercept_collectives(calls.OPERATIONS, self._run)

    @contextlib.contextmanager
    def issuing_for(self, purpose: str) -> Iterator[None]:
        before, self.purpose = self.purpose, purpose
        try:
            yield
        finally:
            self.purpose = before

    def _run(self, operator: Any, run_on_backend: Any, args: Any, kwargs: Any) -> Any:
        with unobserved():
            call = calls.describe(operator, args, kwargs)
            is_unsent = any(tensor is self.unsent for tensor in call.sent)
            work = Work() if is_unsent else self.issue(call)
        self._works.append(work)
        return torch_private.result_of_collective(operator, args, work)

    def issue(self, call: Call, **fields: Any) -> Work:
        world, group = self.world, self.world.groups[call.process_group]
        position = group.members.index(world.rank or 0)
        _check_sizes(call, len(group.members))
        if len(group.members) == 1 or not world.link.is_ours:
            delivery.deliver(
                call, position, [delivery.contribution(call, call.root or position)] * len(group.members)
            )
            return Work(result=call.received)
        if self.purpose not in _NEEDING_NO_PEER:
            world.depends_on_rank()
        if not world.can_carry(call, group):
            return Work(result=call.received)

        self.on_issue(call)
        peer = None if call.peer is None else world.position_of(group.members[call.peer])
        event = self._record(
            call.operation, group, call.payload, peer=peer, tag=call.tag, **self._facts(call, group), **fields
        )
        number = None
        if not world.layout.is_alone:
            sends = call.operation == "send" if call.is_message else None
            channel = f"{group.id} tag {call.tag}" if call.is_message else group.id
            signature = call.payload if call.is_message else f"{call.operation} {call.payload}"
            values = delivery.contribution(call, position)
            number = self._send(
                channel, group, signature, values, sends=sends, peer=ANY_RANK if peer is None else peer
            )
        finish = _Finish(self, event, self.recorded, number)
        finish.on_values = functools.partial(self._deliver, call, group, self.purpose in _NEEDING_NO_PEER)
        return Work(finish, call.received)

    def make_group(self, group: Group) -> None:
        """Gloo connects a group's members as it is made. NCCL waits until the first collective."""
        members = ", ".join(map(str, group.members[:8])) + ", ..." * (len(group.members) > 8)
        event = self._record("new_group", group, f"ranks {members}", purpose="new_group")
        event["is_async"] = group.backend == "nccl"

    def offer(self, group: Group, subject: str, values: Any, is_awaited: bool) -> list[Any] | None:
        """The values of the members that are run, if all make this offer now. Nothing is recorded."""
        if self.world.layout.is_alone or not self.world.link.is_ours:
            return [values]
        number = self._send(f"{group.id} {subject}", group, "", values, is_offer=True, is_awaited=is_awaited)
        answers = self.world.link.ask("wait", number)
        return None if answers is None else [answers[member] for member in sorted(answers)]

    def _send(self, channel: str, group: Group, signature: str, values: Any, **fields: Any) -> int:
        fields.setdefault("is_awaited", _is_main_thread())
        issue = Issue(
            next(self._numbers), channel, self.world.positions_in(group), signature, values, **fields
        )
        self.world.link.issue(issue)
        return issue.number

    def _record(self, operation: str, group: Group, payload: str, **fields: Any) -> Fields:
        self.recorded += 1
        fields = {"purpose": self.purpose, "stack": here(), "node": torch_private.current_node(), **fields}
        return self.recorder.add_event(
            "collective", operation=operation, group=group.id, payload=payload, is_async=True, **fields
        )

    def _facts(self, call: Call, group: Group) -> Fields:
        """Whose values it carries, and what a backend may object to."""
        tensors = [*call.sent, *call.received]
        fields: Fields = {}
        if carried := self.cargo.of(call):
            fields["carries"] = [
                {"begin": it.begin, "end": it.end, "parameter": it.parameter} for it in carried
            ]
        if call.operation == "all_to_all":
            run = [index for index, member in enumerate(group.members) if member in self.world.layout.ranks]
            fields |= {
                "sends": [call.sent[at].nbytes for at in run],
                "receives": [call.received[at].nbytes for at in run],
            }
        if tensors and group.backend == "nccl":
            places = {taint.facts(tensor).device for tensor in tensors}
            gpu = (
                ON_HOST
                if taint.HOST in places
                else devices.physical(places.pop() if len(places) == 1 else None)
            )
            fields |= {
                "gpu": gpu,
                "dtype": calls.dtype_name(tensors[0]),
                "reduction": call.reduction,
                "sparse": tensors[0].is_sparse,
            }
        return fields

    def _deliver(
        self, call: Call, group: Group, is_ddps_own: bool, values: dict[int, Any] | None
    ) -> int | None:
        """Returns the rank of the group that sent the message, if it was one."""
        world, sender = self.world, None
        position = group.members.index(world.rank or 0)
        with unobserved():
            if values is not None and call.operation == "recv":
                other = next((each for each in values if each != world.position), world.position)
                sender = group.members.index(world.layout.ranks[other])
                delivery.deliver(call, position, [values[other]])
            elif values is not None and call.received:
                delivery.deliver(call, position, [values[each] for each in world.stand_ins(group)])
            delivery.spread_facts(call, is_ddps_own)
            self.on_delivery(call.received, group.id, is_ddps_own)
        return sender

    def note_wait(self, event: Fields, count_at_issue: int) -> None:
        events = self.recorder.events
        if events and events[-1] is event and event["node"] is torch_private.current_node():
            event["is_async"] = False
        else:
            self.recorder.add_event(
                "wait", since=self.recorded - count_at_issue, node=torch_private.current_node()
            )


class _Finish:
    """Ends a call: once for its values, and once for the first time that the rank blocks on it."""

    def __init__(self, backend: Backend, event: Fields, count: int, number: int | None) -> None:
        self._backend, self._event, self._count, self._number = backend, event, count, number
        self._has_blocked = False
        self.on_values: Callable[[Any], int | None] | None = None

    def __call__(self, blocks: bool) -> int | None:
        backend = self._backend
        blocks = blocks and _is_main_thread()  # The rank's step goes on beside another thread.
        if blocks and not self._has_blocked:
            self._has_blocked = True
            backend.note_wait(self._event, self._count)
        on_values, self.on_values = self.on_values, None
        if on_values is None:
            return None
        values = None if self._number is None else backend.world.link.ask("wait", self._number)
        backend.is_stalled |= blocks and values is None and self._number is not None
        return on_values(values)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _check_sizes(call: Call, size: int) -> None:
    """As the real backends do, before anything is sent."""
    sent, received = len(call.sent), len(call.received)
    lists = {
        "all_gather": (received, sent),
        "gather": (received, sent),
        "reduce_scatter": (sent, received),
        "scatter": (sent, received),
        "all_to_all": (sent, 1),
    }
    many, one = lists.get(call.operation, (0, 0))
    if many and many != one * size:
        raise RuntimeError(
            f"{call.operation} needs a tensor for each of the {size} ranks, and got {many // max(one, 1)}"
        )
    is_even = len({tensor.numel() for tensor in call.received}) == 1
    if (
        call.operation == "all_gather"
        and sent == 1
        and is_even
        and call.received[0].numel() != call.sent[0].numel()
    ):
        raise RuntimeError(
            f"all_gather sends {call.sent[0].numel()} elements, "
            f"and has room for {call.received[0].numel()} from each rank"
        )
