"""Follows each parameter's gradient through the copies and buffers that lead into a collective.

Only operators that leave every element in its order pass a label on. A norm or a sum drops it: ranks
may well add up the norms of different parameters.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch

from ddplint.explore.protocol import ParameterKey
from ddplint.observe.sites import Stack
from ddplint.observe.values import history, taint
from ddplint.observe.values.call import Call
from ddplint.observe.values.operator_names import named
from ddplint.patches.torch_private import current_node

_COPIES = named("clone _to_copy copy_ _foreach_copy_ constant_pad_nd")
_JOINS = named("cat stack _chunk_cat")
_ADDITIONS = named("add add_")


class Sum(NamedTuple):
    """An all-reduce that added up the ranks' gradients."""

    group: int
    stack: Stack
    is_added_to: bool = False
    """A later backward has put the rank's own gradient on top."""


class Portion(NamedTuple):
    """In elements of a tensor, or on `Facts` in bytes of the storage."""

    begin: int
    end: int
    parameter: ParameterKey
    summed: Sum | None = None
    """Set while nothing has scaled its result."""

    def at(self, begin: int, end: int) -> Portion:
        return Portion(begin, end, self.parameter, self.summed)


def label(gradient: torch.Tensor, parameter: ParameterKey) -> None:
    put(gradient, [Portion(0, gradient.numel(), parameter)])


def of(tensor: torch.Tensor) -> list[Portion]:
    if not (held := taint.facts(tensor).portions) or tensor.layout is not torch.strided:
        return []
    (first, last, *strides), size = history.place_of(tensor), tensor.itemsize
    if strides:  # Its elements have another order than the storage's, so only one owner can be told.
        return [each.at(0, tensor.numel()) for each in held if each.begin <= first < last <= each.end]
    return [
        each.at((max(each.begin, first) - first) // size, (min(each.end, last) - first) // size)
        for each in held
        if each.begin < last and first < each.end
    ]


def joined(tensors: Iterable[torch.Tensor]) -> list[Portion]:
    """Of the tensors laid end to end."""
    found, offset = [], 0
    for tensor in tensors:
        found += [each.at(offset + each.begin, offset + each.end) for each in of(tensor)]
        offset += tensor.numel()
    return merged(found)


def merged(portions: list[Portion]) -> list[Portion]:
    """With one entry for neighbours of one parameter."""
    found: list[Portion] = []
    for portion in portions:
        if found and found[-1].parameter == portion.parameter and found[-1].end == portion.begin:
            found[-1] = found[-1]._replace(end=portion.end)
        else:
            found.append(portion)
    return found


def put(tensor: torch.Tensor, portions: list[Portion]) -> None:
    """`tensor` now holds these, and none of what it held."""
    facts = taint.facts(tensor)
    # An updated weight is no gradient, and would pass its label to the next forward.
    if not (portions or facts.portions) or facts.is_state or tensor.layout is not torch.strided:
        return
    tensor = taint.local(tensor)
    (first, last, *strides), size = history.place_of(tensor), tensor.itemsize
    if strides:
        is_one = len(portions) == 1 and last - first == tensor.nbytes
        portions = [portions[0].at(0, tensor.numel())] if is_one else []
    facts.portions = [
        *(
            each if each.end <= first else each._replace(end=first)
            for each in facts.portions
            if each.begin < first
        ),
        *(
            each.at(first + each.begin * size, min(first + each.end * size, last))
            for each in portions
            if first + each.begin * size < last
        ),
        *(
            each if each.begin >= last else each._replace(begin=last)
            for each in facts.portions
            if each.end > last
        ),
    ]


def _added_to(portion: Portion) -> Portion:
    return portion._replace(summed=portion.summed._replace(is_added_to=True)) if portion.summed else portion


def spread(call: Call, fresh: list[torch.Tensor]) -> None:
    """After an operator of which an argument holds a gradient."""
    op, outputs = call.op, [*fresh, *call.targets]
    portions: list[Portion] = []
    if op.key in _COPIES:
        portions = of(call.read[0])
    elif op.key in _JOINS:
        portions = joined(call.read)
    elif len(outputs) == 1 and (op.is_pointwise or op.is_foreach):
        labelled = [found for each in call.read if each.numel() == outputs[0].numel() and (found := of(each))]
        places = [[Portion(each.begin, each.end, each.parameter) for each in found] for found in labelled]
        if places and places.count(places[0]) == len(places):
            # Autograd adds a new gradient to `.grad`. Any other arithmetic may divide a sum by the ranks.
            is_accumulation = op.key in _ADDITIONS and current_node() is not None
            portions = list(map(_added_to, labelled[0])) if is_accumulation else places[0]
    elif not op.overwrites:  # Such as a check for infinities, or a write to a few rows.
        outputs = fresh
    for output in outputs:
        put(output, portions)
