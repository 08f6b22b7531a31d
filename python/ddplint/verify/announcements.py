"""Announces each collective just before the real backend gets it, DDP's own from C++ too."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ddplint.observe import operators
from ddplint.patches import torch_private
from ddplint.verify.places import current_places
from ddplint.world import collectives

_TORCH = os.path.dirname(torch.__file__)
_PURPOSES = {
    "_engine_run_backward": "gradients",
    "_distributed_broadcast_coalesced": "buffers",
    "_pre_forward": "buckets",
    "_verify_param_shape_across_processes": "constructor",
    "_sync_params_and_buffers": "constructor",
}
"""By the function of torch's that calls into C++."""


class Announcements:
    def __init__(self, post: Callable[..., None]) -> None:
        self.post = post
        self.last_forward: list[dict[str, Any]] = []
        """Stands in for the line of a backward that ddplint runs on a returned loss."""

    def install(self) -> None:
        self._kernels = torch_private.observe_collectives(collectives.NAMES, self._announce)

    def _announce(self, func: Any, caller: Any, args: Any, kwargs: Any) -> None:
        op = operators.describe(func)
        name, bound = collectives.NAMES[op.name], op.bind(args, kwargs)
        process_group = dist.ProcessGroup.unbox(bound["process_group"])
        try:
            members = dist.get_process_group_ranks(process_group)
        except (KeyError, ValueError):
            return  # The job made this group by hand, so who belongs to it is not known.
        group, payload = (
            process_group.group_name,
            collectives.payload_of(name, bound, *collectives.operands(bound)),
        )
        signature = f"{name} {payload}"
        if name in ("send", "recv"):
            if len(members) != 2:
                return  # A receive from any source has no place in the ledger.
            own = members.index(dist.get_rank())
            group, signature = f"{group} from {own if name == 'send' else 1 - own}", "message"
        code = caller.f_code if caller else None
        purpose = "gradients" if code is None else "job"
        if code and code.co_filename.startswith(_TORCH):
            purpose = _PURPOSES.get(code.co_name, purpose)
        places = current_places()
        self.post(
            "collective",
            group=group,
            members=members,
            signature=signature,
            operation=name,
            payload=payload,
            purpose=purpose,
            places=places or self.last_forward,
            at_forward=not places,
        )
