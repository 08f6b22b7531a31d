"""Records c10d operators, and gives each rank the values that the other would have sent."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ddplint.observe import taint
from ddplint.observe.hollow import is_hollow
from ddplint.observe.operators import Operator
from ddplint.observe.recorder import Recorder
from ddplint.observe.sites import here
from ddplint.observe.variation import Variation
from ddplint.patches.torch_private import group_ranks, reduction_name

Exchange = Callable[[str, Any], Any]
"""Hands over this rank's values under a signature; gives the peer's, or None if it does something else."""

NAMES = {
    "allreduce_": "all_reduce", "allreduce_coalesced_": "all_reduce", "reduce_": "reduce",
    "broadcast_": "broadcast", "allgather_": "all_gather", "_allgather_base_": "all_gather",
    "allgather_into_tensor_coalesced_": "all_gather", "allgather_coalesced_": "all_gather",
    "gather_": "gather", "scatter_": "scatter", "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter", "alltoall_": "all_to_all", "alltoall_base_": "all_to_all",
    "barrier": "barrier", "monitored_barrier_": "barrier", "send": "send", "recv_": "recv",
    "recv_any_source_": "recv",
}  # fmt: skip
_COMBINE: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "SUM": torch.add, "AVG": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum,
    "MAX": torch.maximum, "BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor,
}  # fmt: skip
_SAME_ON_ALL_RANKS = {"all_reduce", "broadcast", "all_gather"}
_RANK_SPECIFIC = taint.DATA | taint.LOCAL | taint.GRADIENT


class Collectives:
    def __init__(self, recorder: Recorder, variation: Variation, exchange: Exchange) -> None:
        self.recorder, self.variation, self.exchange = recorder, variation, exchange

    def run(self, func: Any, op: Operator, args: Any, kwargs: Any) -> Any:
        name = NAMES.get(op.name) if op.namespace == "c10d" else None
        if name is None:
            if op.name not in ("wait_tensor", "check_for_nan", "_wrap_tensor_autograd"):
                self.recorder.give_up(f"the collective {op.namespace}::{op.name} is not modelled")
            return func(*args, **kwargs)
        bound = op.bind(args, kwargs)
        group, members = group_ranks(bound["process_group"])
        if len(members) == 1:
            return func(*args, **kwargs)
        self.variation.depends_on_rank()

        sent, received = operands(bound)
        payload = payload_of(name, bound, sent, received)
        peers = [members[bound[end]] for end in ("dst", "src") if end in bound] or members
        has_peer = 1 - _own_rank() in peers
        if has_peer:
            self.recorder.add_event("collective", operation=name, group=group, payload=payload, stack=here())
        real = not any(is_hollow(tensor) or tensor.is_sparse for tensor in (*sent, *received))
        mine = [tensor.detach().clone() for tensor in sent] if real else []
        bits = 0
        for tensor in sent:
            bits |= taint.of(tensor)

        parts = _split(name, bound, mine, len(members))
        signature = name if name in ("send", "recv") else f"{name} {group} {payload}"
        theirs = self.exchange(signature, _pack(parts)) if has_peer else _pack(parts)
        if op.name.endswith("_base_") and name != "all_to_all":  # NCCL minds only the sizes, unlike the fake.
            args = tuple(arg.reshape(-1) if isinstance(arg, torch.Tensor) else arg for arg in args)
        result = func(*args, **kwargs)
        if real and theirs is not None:
            _deliver(name, bound, members, parts, _unpack(theirs), received)
        for tensor in received:
            agreed = bits & ~_RANK_SPECIFIC | taint.AGREED
            taint.put(tensor, agreed if name in _SAME_ON_ALL_RANKS else bits | taint.LOCAL)
        return result


def _own_rank() -> int:
    return dist.distributed_c10d.get_rank()


def _split(name: str, bound: dict[str, Any], sent: list[torch.Tensor], count: int) -> list[torch.Tensor]:
    """Where one tensor holds a part for each rank, take it apart."""
    if name in ("all_to_all", "reduce_scatter") and len(sent) == 1:
        sizes = bound.get("input_split_sizes")
        return list(sent[0].split(sizes) if sizes else sent[0].chunk(count))
    return sent


def _deliver(
    name: str,
    bound: dict[str, Any],
    members: list[int],
    mine: list[torch.Tensor],
    theirs: list[torch.Tensor],
    targets: list[torch.Tensor],
) -> None:
    # Ranks above 1 are not run, and send what rank 1 sends.
    ranks = [mine if min(member, 1) == _own_rank() else theirs for member in members]
    position = members.index(_own_rank())
    if name in ("all_reduce", "reduce", "reduce_scatter"):
        operation = reduction_name(bound["reduce_op"])
        values = [functools.reduce(_COMBINE[operation], parts) for parts in zip(*ranks, strict=True)]
        values = [value / len(ranks) for value in values] if operation == "AVG" else values
        values = [values[position]] if name == "reduce_scatter" else values
    elif name in ("broadcast", "scatter"):
        values = ranks[bound["root_rank"]]
        values = values[position : position + 1] if name == "scatter" else values
    elif name in ("all_gather", "gather"):
        groups = list(zip(*ranks, strict=True))
        if len(groups) == len(targets):  # Each target takes all ranks' parts.
            values = [torch.cat([part.flatten() for part in parts]) for parts in groups]
        else:
            values = [part for parts in groups for part in parts]
    elif name == "all_to_all":
        values = [parts[position] for parts in ranks if parts]
        values = [torch.cat([part.flatten() for part in values])] if values and len(targets) == 1 else values
    else:
        values = theirs if name == "recv" else []
    for target, value in zip(targets, values, strict=False):
        if target.numel() == value.numel():
            target.detach().copy_(value.reshape(target.shape))


def operands(bound: dict[str, Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The tensors that a collective sends, and those that it fills."""
    both = taint.tensors_in([bound.get("tensors")])
    sent = both or taint.tensors_in(value for key, value in bound.items() if key.startswith("input"))
    return sent, both or taint.tensors_in(value for key, value in bound.items() if key.startswith("output"))


def payload_of(
    name: str, bound: dict[str, Any], sent: list[torch.Tensor], received: list[torch.Tensor]
) -> str:
    if name in ("barrier", "all_to_all"):  # Uneven splits are what all_to_all is for.
        return ""
    if name == "all_gather" and len({tensor.numel() for tensor in received}) > 1:
        sent = received  # The job sized each piece for its rank.
    tensors = received if name == "scatter" else sent
    sizes = ", ".join(f"{t.numel()} x {str(t.dtype).removeprefix('torch.')}" for t in tensors)
    return f"{sizes}, root {bound['root_rank']}" if "root_rank" in bound else sizes


def _pack(tensors: list[torch.Tensor]) -> list[tuple[Any, ...]]:
    """Plain bytes, since pickling a tensor would move it into shared memory."""
    return [
        (t.dtype, tuple(t.shape), t.flatten().contiguous().view(torch.uint8).numpy().tobytes())
        for t in tensors
    ]


def _unpack(packed: list[tuple[Any, ...]]) -> list[torch.Tensor]:
    return [
        torch.frombuffer(bytearray(data), dtype=dtype).view(shape)
        if data
        else torch.empty(shape, dtype=dtype)
        for dtype, shape, data in packed
    ]
