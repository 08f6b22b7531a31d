"""Announces each collective just before the real backend gets it, DDP's own from C++ too."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ddplint.host.ledger import ANY_RANK
from ddplint.observe.sharding.cargo import Cargo
from ddplint.observe.sites import TORCH_FOLDER
from ddplint.patches import torch_private
from ddplint.verify.places import current_places
from ddplint.world import calls
from ddplint.world.world import Group

_PURPOSES = {
    "_engine_run_backward": "gradients",
    "_distributed_broadcast_coalesced": "buffers",
    "_pre_forward": "buckets",
    "_verify_param_shape_across_processes": "constructor",
    "_sync_params_and_buffers": "constructor",
}
"""By the function of torch's that calls into C++."""


class Announcements:
    def __init__(self, post: Callable[..., None], groups: dict[Any, Group], cargo: Cargo) -> None:
        self.post, self.groups, self.cargo = post, groups, cargo
        self.counts: Counter[str] = Counter()
        """Of the collectives so far, by group."""
        self.last_forward: list[dict[str, Any]] = []
        """Stands in for the line of a backward that ddplint runs on a returned loss."""

    def install(self) -> None:
        self._kernels = torch_private.intercept_collectives(calls.OPERATIONS, self._announce)

    @contextlib.contextmanager
    def making_group(self, name: str, members: list[int]) -> Iterator[None]:
        """Gloo connects the members of a new group at once, and so waits for them."""
        call = {"operation": "new_group", "payload": "", "purpose": "job", "at_forward": False}
        self.post("connecting", places=current_places(), name=name, members=members, **call)
        yield
        self.post("connected")

    def _announce(self, func: Any, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        with torch_private.unobserved():
            call = calls.describe(func, args, kwargs)
            carries = [(each.begin, each.end, each.parameter.name) for each in self.cargo.of(call)]
        group = self.groups.get(call.process_group)
        if group is None:
            return run()  # The job made this group by hand, so who belongs to it is not known.
        caller = sys._getframe(1).f_back
        code = caller.f_code if caller else None
        purpose = "gradients" if code is None else "job"
        if code and code.co_filename.startswith(TORCH_FOLDER):
            purpose = _PURPOSES.get(code.co_name, purpose)
        self.counts[group.id] += not call.is_message
        places = current_places()
        self.post(
            "collective",
            group=f"{group.id} tag {call.tag}" if call.is_message else group.id,
            members=group.members,
            sends=call.operation == "send" if call.is_message else None,
            peer=ANY_RANK if call.peer is None else group.members[call.peer],
            signature=call.payload if call.is_message else f"{call.operation} {call.payload}",
            operation=call.operation,
            payload=call.payload,
            carries=carries,
            splits=[each.nbytes for each in (*call.sent, *call.received) if call.operation == "all_to_all"],
            purpose=purpose,
            places=places or self.last_forward,
            at_forward=not places,
        )
        return run()
