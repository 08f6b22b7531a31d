"""What a c10d operator asks for, in one form for the simulated backend and for `verify`.

Every collective of torch's, also a functional one, ends in one of these operators.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from ddplint.observe.values import operators, taint
from ddplint.patches import torch_private

OPERATIONS = {
    "allreduce_": "all_reduce", "allreduce_coalesced_": "all_reduce", "reduce_": "reduce",
    "broadcast_": "broadcast", "allgather_": "all_gather", "_allgather_base_": "all_gather",
    "allgather_into_tensor_coalesced_": "all_gather", "allgather_coalesced_": "all_gather",
    "gather_": "gather", "scatter_": "scatter", "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter", "reduce_scatter_tensor_coalesced_": "reduce_scatter",
    "alltoall_": "all_to_all", "alltoall_base_": "all_to_all", "barrier": "barrier",
    "monitored_barrier_": "monitored_barrier", "send": "send", "recv_": "recv", "recv_any_source_": "recv",
}  # fmt: skip
_ONE_TENSOR_FOR_ALL = {
    "_allgather_base_", "allgather_into_tensor_coalesced_", "_reduce_scatter_base_",
    "reduce_scatter_tensor_coalesced_", "alltoall_base_",
}  # fmt: skip
"""These hold the parts for all ranks in one tensor, where their twins take a list."""


@dataclass
class Call:
    """`sent` and `received` are flat. Tensors that are for or from one rank each go rank by rank."""

    operation: str
    process_group: Any
    sent: list[torch.Tensor]
    received: list[torch.Tensor]
    payload: str = ""
    """The sizes and dtypes that the ranks must agree on."""
    root: int | None = None
    """As the group numbers its ranks, like `peer`."""
    peer: int | None = None
    tag: int = 0
    reduction: str = ""

    @property
    def is_message(self) -> bool:
        return self.operation in ("send", "recv")


def describe(func: Any, args: Any, kwargs: Any) -> Call:
    op = operators.describe(func)
    operation, bound = OPERATIONS[op.name], op.bind(args, kwargs)
    process_group = torch_private.unbox_group(bound["process_group"])
    size = process_group.size()
    both = taint.tensors_in([bound.get("tensors")])
    sent = both or taint.tensors_in(value for key, value in bound.items() if key.startswith("input"))
    received = both or taint.tensors_in(value for key, value in bound.items() if key.startswith("output"))
    call = Call(
        operation, process_group, [] if operation == "recv" else sent, [] if operation == "send" else received
    )
    call.root, call.peer, call.tag = (
        bound.get("root_rank"),
        bound.get("dst", bound.get("src")),
        bound.get("tag", 0),
    )
    call.reduction = torch_private.reduction_name(bound["reduce_op"]) if "reduce_op" in bound else ""

    is_uneven = operation == "all_gather" and len({tensor.numel() for tensor in received}) > 1
    # The job may size each piece of a gather for its rank. Uneven splits are what all_to_all is for.
    agreed = received if is_uneven or operation == "scatter" else [] if operation == "all_to_all" else sent
    call.payload = ", ".join(f"{tensor.numel()} x {dtype_name(tensor)}" for tensor in agreed)
    call.payload += "" if call.root is None else f", root {call.root}"

    if op.name in _ONE_TENSOR_FOR_ALL:
        if operation != "all_gather":
            call.sent = [part for each in sent for part in _parts(each, size, bound.get("input_split_sizes"))]
        if operation != "reduce_scatter":
            call.received = [
                part for each in received for part in _parts(each, size, bound.get("output_split_sizes"))
            ]
    elif op.name == "allgather_coalesced_":  # Its lists go tensor by tensor for each rank.
        call.received = [each for index in range(len(sent)) for each in received[index :: len(sent)]]
    return call


def _parts(tensor: torch.Tensor, count: int, sizes: list[int] | None) -> list[torch.Tensor]:
    with torch_private.unobserved():
        whole = tensor.detach()
        if sizes:
            return list(whole.split(list(sizes)))
        if whole.numel() % count:
            raise RuntimeError(f"a tensor of {whole.numel()} elements does not divide among {count} ranks")
        return list(whole.reshape(count, whole.numel() // count))


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def total_sizes(tensors: list[torch.Tensor]) -> str:
    """As they are sent when DDP flattens them into one tensor for each dtype."""
    counts: Counter[str] = Counter()
    for tensor in tensors:
        counts[dtype_name(tensor)] += tensor.numel()
    return ", ".join(f"{count} x {dtype}" for dtype, count in sorted(counts.items()))
