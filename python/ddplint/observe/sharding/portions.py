"""Follows each parameter's gradient through the copies and buffers that lead into a collective.

Only operators that leave every element in its order pass a label on. A norm or a sum drops it: ranks
may well add up the norms of different parameters.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch

from ddplint.explore.protocol import ParameterKey
from ddplint.observe.values import history, taint
from ddplint.observe.values.call import Call
from ddplint.observe.values.operator_names import named

_COPIES = named("clone _to_copy copy_ _foreach_copy_ constant_pad_nd")
_JOINS = named("cat stack _chunk_cat")


class Portion(NamedTuple):
    """In elements of a tensor, or on `Facts` in bytes of the storage."""

    begin: int
    end: int
    parameter: ParameterKey


def label(gradient: torch.Tensor, parameter: ParameterKey) -> None:
    put(gradient, [Portion(0, gradient.numel(), parameter)])


def of(tensor: torch.Tensor) -> list[Portion]:
    if not (held := taint.facts(tensor).portions) or tensor.layout is not torch.strided:
        return []
    (first, last, *strides), size = history.place_of(tensor), tensor.itemsize
    if strides:  # Its elements have another order than the storage's, so only one owner can be told.
        return [
            Portion(0, tensor.numel(), each.parameter)
            for each in held
            if each.begin <= first < last <= each.end
        ]
    return [
        Portion((max(begin, first) - first) // size, (min(end, last) - first) // size, parameter)
        for begin, end, parameter in held
        if begin < last and first < end
    ]


def joined(tensors: Iterable[torch.Tensor]) -> list[Portion]:
    """Of the tensors laid end to end."""
    found, offset = [], 0
    for tensor in tensors:
        found += [Portion(offset + begin, offset + end, parameter) for begin, end, parameter in of(tensor)]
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
        portions = [Portion(0, tensor.numel(), portions[0].parameter)] if is_one else []
    facts.portions = [
        *(
            each if each.end <= first else each._replace(end=first)
            for each in facts.portions
            if each.begin < first
        ),
        *(
            Portion(first + begin * size, min(first + end * size, last), parameter)
            for begin, end, parameter in portions
            if first + begin * size < last
        ),
        *(
            each if each.begin >= last else each._replace(begin=last)
            for each in facts.portions
            if each.end > last
        ),
    ]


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
        portions = labelled[0] if labelled and labelled.count(labelled[0]) == len(labelled) else []
    elif not op.overwrites:  # Such as a check for infinities, or a write to a few rows.
        outputs = fresh
    for output in outputs:
        put(output, portions)
