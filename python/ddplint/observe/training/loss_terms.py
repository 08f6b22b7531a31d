"""Reads a loss as a sum of scaled reductions, to tell what each is divided by and what an item weighs.

Autograd's nodes hold the shape of that sum. Their numbers and lines are noted as the calls are made,
since asking a node for what it has saved can make a checkpoint run again.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ddplint.explore.protocol import Fields
from ddplint.observe.sites import Stack, here
from ddplint.observe.training.nodes import following, node_of
from ddplint.observe.values import taint
from ddplint.patches.torch_private import unobserved
from ddplint.programs.watched import plain

PRODUCTS = {"mul", "mul_", "multiply", "__mul__", "__rmul__", "__imul__"}
QUOTIENTS = {"div", "div_", "divide", "true_divide", "__truediv__", "__itruediv__"}
MAX_VISITS = 256
_SCALINGS = PRODUCTS | QUOTIENTS
_WITH_IGNORED_LABEL = {"cross_entropy", "nll_loss"}
_OTHER_LOSSES = ("_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div")
_SELECTIONS = {"__getitem__", "masked_select"}
_KEEP_THE_SCALE = {
    "AddBackward", "SubBackward", "RsubBackward", "NegBackward", "ToCopyBackward", "CloneBackward",
    "ViewBackward", "SqueezeBackward", "UnsqueezeBackward", "AliasBackward",
}  # fmt: skip
_ONLY_CARRY = {"StackBackward", "_ReturnedBackward"}
_WHOLE_WITHIN = 1e-2
"""A count often has a small number added, so that it is never 0."""


@dataclass(frozen=True)
class _Link:
    """A call that multiplies by a constant, or reduces many items to one."""

    factor: float
    stack: Stack | None = None
    divisor: int | None = None
    """0 for one that is no whole number."""
    is_counted: bool = False
    """The divisor follows from values, and not from a shape."""
    is_plain_number: bool = False
    reduced: tuple[int, ...] | None = None
    """The shape of the items, for a reduction."""


@dataclass(frozen=True)
class Scale:
    """How a reduction enters the loss."""

    is_mean: bool = False
    multiplier: float = 1
    multiplied_at: Stack | None = None


class Terms(NamedTuple):
    """Of one loss."""

    divisors: list[Fields]
    scales: dict[Any, Scale]
    """Of each reduction's node."""
    means: dict[Any, float]
    """The weight in the loss of each scalar's node that is made of means."""


class LossTerms:
    def __init__(self) -> None:
        self._links: dict[Any, _Link] = {}
        self._scalars: set[Any] = set()
        self._selected: set[int] = set()
        """How many rows masks have selected."""

    def end_step(self) -> None:
        self._links, self._scalars, self._selected = {}, set(), set()

    def note_call(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        if type(result) is not Tensor or (node := node_of(result)) is None:
            return
        if name in _SELECTIONS and any(index.dtype is torch.bool for index in taint.tensors_in(args[1:])):
            self._selected.update(result.shape[:1])
        is_scalar = result.numel() == 1
        if is_scalar:
            self._scalars.add(node)
        if name in _SCALINGS and len(args) == 2 and not kwargs:
            link = _scaling(name, args[0], args[1], is_scalar)
        else:
            link = self._reduction(name, args, kwargs) if is_scalar else None
        if link and math.isfinite(link.factor):
            self._links[node] = link

    def _reduction(self, name: str, args: Any, kwargs: Any) -> _Link | None:
        if not args or type(items := args[0]) is not Tensor:
            return None
        is_loss = name in _WITH_IGNORED_LABEL or name.endswith(_OTHER_LOSSES)
        how, shape = kwargs.get("reduction", "mean") if is_loss else name, tuple(items.shape)
        if how == "sum":
            return _Link(1, reduced=shape)
        if how not in ("mean", "batchmean"):
            return None
        count = math.prod(shape[:1] if how == "batchmean" else shape)
        is_counted = bool(shape) and shape[0] in self._selected
        if name in _WITH_IGNORED_LABEL:
            target = args[1] if len(args) > 1 else kwargs["target"]
            if type(target) is not Tensor:
                return None
            if target.is_floating_point():
                count //= max(shape[len(shape) > 1], 1)
            else:
                with unobserved():
                    count = int((target != kwargs.get("ignore_index", -100)).sum())
                is_counted |= count != target.numel()
        # With a weight for each class, the divisor is no count.
        is_weighted = name in _WITH_IGNORED_LABEL and kwargs.get("weight") is not None
        return _Link(1 / max(count, 1), here(), 0 if is_weighted else count, is_counted, reduced=shape)

    def read(self, roots: list[Any]) -> Terms:
        """Of the loss that has these nodes."""
        divisors: list[Fields] = []
        scales: dict[Any, Scale] = {}
        means: dict[Any, float] = {}
        pending: list[tuple[Any, tuple[_Link, ...], dict[Any, float]]] = [(root, (), {}) for root in roots]
        for _ in range(MAX_VISITS):
            if not pending:
                break
            node, path, weights = pending.pop()
            if node in self._scalars:
                weights = weights | {node: math.prod(link.factor for link in path)}
            if link := self._links.get(node):
                path = (*path, link)
                if link.reduced is not None:
                    scales[node] = _scale(path)
                    means |= weights if scales[node].is_mean else {}
            if self._is_linear(node):
                pending += [(after, path, weights) for after in following(node)]
            else:
                divisors += _divisors(path)
        return Terms(divisors, scales, means)

    def _is_linear(self, node: Any) -> bool:
        if link := self._links.get(node):
            # What a loss function does to its input is unknown, unlike a sum or a mean.
            return link.reduced is None or node.name().startswith(("SumBackward", "MeanBackward"))
        kind = node.name().rstrip("0123456789")
        return kind in _ONLY_CARRY or (kind in _KEEP_THE_SCALE and node in self._scalars)


def _scaling(name: str, left: Any, right: Any, is_scalar: bool) -> _Link | None:
    is_quotient = name in QUOTIENTS
    by = left if not is_quotient and isinstance(right, Tensor) and right.requires_grad else right
    if isinstance(by, (int, float)):
        value, is_counted = abs(float(plain(by))), False
    elif type(by) is Tensor and by.numel() == 1 and not (by.requires_grad or by.is_complex() or by.is_meta):
        with unobserved():
            value, is_counted = abs(float(by)), True
    else:
        return None
    if not is_quotient:
        return _Link(value, here() if is_scalar else None, is_plain_number=not is_counted)
    if not value or not math.isfinite(value):
        return None
    is_known = not (is_counted and taint.of(by) & taint.INVENTED)
    is_whole = abs(value - round(value)) < _WHOLE_WITHIN and value < 1 << 53
    return _Link(1 / value, here(), round(value) if is_known and is_whole else 0, is_counted)


def _divisors(path: tuple[_Link, ...]) -> list[Fields]:
    weight = math.prod(link.factor for link in path)
    sizes = {size for link in path if link.reduced for size in (*link.reduced, math.prod(link.reduced))}
    found = []
    for link in path:
        if link.divisor is not None and math.isfinite(weight):
            is_counted = link.is_counted or (link.reduced is None and link.divisor not in sizes)
            kind = "count" if is_counted else "size"
            found.append({"kind": kind, "value": link.divisor, "weight": weight, "stack": link.stack})
    return found


def _scale(path: tuple[_Link, ...]) -> Scale:
    scale = Scale(is_mean=path[-1].divisor is not None)
    for link in path:
        if link.is_plain_number and link.factor > 1:
            scale = replace(scale, multiplier=scale.multiplier * link.factor, multiplied_at=link.stack)
    return scale
