"""Works out what a collective leaves in a rank's tensors, from what each rank put into it."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from ddplint.observe.values import history, taint
from ddplint.observe.values.hollow import LIMIT, is_hollow, mark_hollow
from ddplint.world.calls import Call

_COMBINE: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum, "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor,
}  # fmt: skip
_SAME_ON_ALL_RANKS = {"all_reduce", "broadcast", "all_gather"}
_RANK_SPECIFIC = taint.DATA | taint.LOCAL | taint.GRADIENT | taint.PARTIAL


@dataclass(frozen=True, eq=False)
class Part:
    """A tensor on its way. It is plain bytes, since pickling a tensor would move it into shared memory."""

    dtype: torch.dtype
    data: bytes | None
    """None for a hollow one, which has only its digest."""
    digest: int = 0

    def tensor(self) -> torch.Tensor:
        return (
            torch.frombuffer(bytearray(self.data), dtype=self.dtype)
            if self.data
            else torch.empty(0, dtype=self.dtype)
        )


def pack(tensor: torch.Tensor) -> Part:
    if is_hollow(tensor) or tensor.layout is not torch.strided or tensor.is_meta:
        return Part(tensor.dtype, None, history.digest(tensor))
    flat = tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
    return Part(tensor.dtype, flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b"")


def contribution(call: Call, position: int) -> list[Part]:
    is_only_listening = call.operation in ("broadcast", "scatter") and call.root != position
    return [] if is_only_listening else [pack(tensor) for tensor in call.sent]


def deliver(call: Call, position: int, by_rank: Sequence[list[Part]]) -> None:
    """`by_rank` has an entry for each member of the group, or for a message the sender's alone."""
    count, operation = len(by_rank), call.operation
    sources: list[Sequence[Part]]
    if operation in ("all_reduce", "reduce"):
        sources = list(zip(*by_rank, strict=True)) if call.root in (None, position) else []
    elif operation == "reduce_scatter":
        sources = list(zip(*(parts[position::count] for parts in by_rank), strict=True))
    elif operation in ("all_gather", "gather"):
        sources = [[part] for parts in zip(*by_rank, strict=True) for part in parts]
    elif operation == "all_to_all":
        sources = [parts[position : position + 1] for parts in by_rank]
    else:
        whole = by_rank[call.root or 0]
        sources = [[part] for part in (whole[position::count] if operation == "scatter" else whole)]
    for target, parts in zip(call.received, sources, strict=False):
        fill(target, parts, call.reduction)


def fill(target: torch.Tensor, parts: Sequence[Part], reduction: str = "") -> None:
    digest = 0
    if target.numel() > LIMIT and history.covers(target) and any(part.data is None for part in parts):
        mark_hollow(target)  # Or it would differ from the sender's.
    if is_hollow(target) or any(part.data is None for part in parts):
        digests = [part.digest if part.data is None else history.digest(part.tensor()) for part in parts]
        digest = digests[0] if len(digests) == 1 else history.mix(*digests)
    if target.layout is torch.strided and not is_hollow(target) and not target.is_meta and parts:
        value = _stand_in(target, digest) if digest else _reduce(parts, reduction)
        if value.numel() == target.numel():
            target.data.copy_(value.reshape(target.shape))
    history.set_digest(target, digest)


def _stand_in(target: torch.Tensor, digest: int) -> torch.Tensor:
    """A small piece of a hollow tensor."""
    taint.add(target, taint.INVENTED)
    generator = torch.default_generator.clone_state().manual_seed(digest % 2**32)
    return torch.rand(target.numel(), generator=generator) / 100


def _reduce(parts: Sequence[Part], reduction: str) -> torch.Tensor:
    if reduction in _COMBINE:
        return functools.reduce(_COMBINE[reduction], (part.tensor() for part in parts))
    # Ranks that are not run send what another does, so a large world has few distinct parts.
    terms = [part.tensor() if times == 1 else part.tensor() * times for part, times in Counter(parts).items()]
    total = functools.reduce(torch.add, terms)
    return total / len(parts) if reduction == "AVG" else total


def spread_facts(call: Call, is_ddps_own: bool) -> None:
    bits = functools.reduce(int.__or__, map(taint.of, call.sent), 0)
    for tensor in call.received:
        facts = taint.facts(tensor)
        if is_ddps_own:  # Were a weight to count as agreed, so would every gradient that it goes into.
            facts.bits &= ~_RANK_SPECIFIC
        elif call.operation in _SAME_ON_ALL_RANKS:
            facts.bits = bits & ~_RANK_SPECIFIC | facts.bits & taint.INVENTED | taint.AGREED
        elif call.operation == "reduce_scatter":
            facts.bits = bits & ~_RANK_SPECIFIC | taint.AGREED | taint.PARTIAL
        else:
            facts.bits = bits | taint.LOCAL
