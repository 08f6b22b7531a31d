"""Follows the result of an all_gather into the loss, and finds how gradient gets back to its input.

Autograd knows nothing of a plain gather, so the result's storage is marked, and each call passes the
mark on. The mark ends at a scalar, which is a term of the loss, and at arithmetic without gradients,
which makes a target.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ddplint.explore.protocol import Fields
from ddplint.observe.parameters import Parameters
from ddplint.observe.sites import Stack, here
from ddplint.observe.training.loss_terms import PRODUCTS, QUOTIENTS, Scale
from ddplint.observe.training.nodes import behind, node_of
from ddplint.observe.values import taint
from ddplint.patches.torch_private import current_node, unobserved
from ddplint.programs.watched import plain
from ddplint.world.calls import Call
from ddplint.world.simulated import SimulatedWorld

MAX_GATHERS = 16
"""In one step."""
_DETACHES = {"detach", "data"}
_REARRANGES = {
    "cat", "concat", "concatenate", "stack", "vstack", "clone", "contiguous", "to", "cuda", "cpu", "float",
    "half", "bfloat16", "type_as", "reshape", "view", "flatten", "unsqueeze", "__getitem__", "index_select",
    *_DETACHES,
}  # fmt: skip
_PAIRS_ROWS = {
    "matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "einsum", "linear", "cdist", "inner",
    "tensordot", "cosine_similarity", "cov", "corrcoef",
}  # fmt: skip
_BROADCASTS = {"sub", "__sub__", *PRODUCTS}


@dataclass(eq=False)
class _Gather:
    source: Any
    """The node of the tensor that was gathered."""
    stack: Stack
    detached_at: Stack | None
    carriers: set[Any] = field(default_factory=set)
    """The nodes of the result as it was used, where it had one."""
    is_leaf: bool = False
    terms: dict[Any, tuple[float, Stack | None]] = field(default_factory=dict)
    """The scalars that were made from it, each with its value and where the rows were compared."""


@dataclass(frozen=True)
class _Mark:
    is_rearranged_only: bool = True
    compared_at: Stack | None = None


class Gathers:
    def __init__(self, world: SimulatedWorld, parameters: Parameters) -> None:
        self.world, self.parameters = world, parameters
        self._clear()

    def _clear(self) -> None:
        self._gathers: list[_Gather] = []
        self._marks: dict[taint.Facts, dict[_Gather, _Mark]] = {}
        self._copies: dict[taint.Facts, tuple[Any, Stack | None]] = {}
        """For a copy without gradient, the node of the original and the line of its `detach`."""
        self._reduced: dict[Any, Stack] = {}
        """The nodes of the scalars that an all-reduce has summed in place."""
        self._summing: set[Any] = set()
        self._gains: dict[Any, float] = {}
        """By what each node's backward has multiplied."""
        self._is_rescaled = False
        self._used: list[tuple[_Gather, set[Any], Fields]] = []

    @property
    def is_following(self) -> bool:
        return bool(self._gathers)

    def note_collective(self, call: Call) -> None:
        size = self.world.layout.size
        if (node := current_node()) is not None:
            if call.operation != "all_gather":
                self._summing.add(node)
                self._gains[node] = self._gains.get(node, 1) / (size if call.reduction == "AVG" else 1)
            return
        if call.operation == "all_reduce" and call.reduction == "SUM":
            self._reduced.update({node: here() for node in map(node_of, call.sent) if node is not None})
        if call.operation != "all_gather" or len(call.sent) != 1 or len(call.received) != size:
            return
        source, detached_at = self._origin(call.sent[0])
        if source is not None and len(self._gathers) < MAX_GATHERS:
            self._gathers.append(_Gather(source, here(), detached_at))
            for part in call.received:
                self._marks[taint.facts(part)] = {self._gathers[-1]: _Mark()}

    def _origin(self, tensor: Tensor) -> tuple[Any, Stack | None]:
        if (node := node_of(tensor)) is not None:
            return node, None
        return self._copies.get(taint.facts(tensor), (None, None))

    def note_call(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        if name in _REARRANGES and type(result) is Tensor and node_of(result) is None:
            self._note_copy(name, args, result)
        if not self._gathers:
            return
        if name in PRODUCTS or name in QUOTIENTS:
            self._note_factor(name, args)
        if current_node() is None:
            self._spread(name, taint.tensors_in((*args, *kwargs.values())), taint.tensors_in([result]))

    def _note_copy(self, name: str, args: Any, result: Tensor) -> None:
        for original in taint.tensors_in(args[:1])[:1]:
            source, detached_at = self._origin(original)
            if source is not None:
                self._copies[taint.facts(result)] = (
                    source,
                    detached_at or (here() if name in _DETACHES else None),
                )

    def _note_factor(self, name: str, args: Any) -> None:
        if len(args) == 2 and isinstance(args[1], (int, float)) and (number := float(plain(args[1]))):
            factor = 1 / number if name in QUOTIENTS else number
            self._is_rescaled |= factor == self.world.layout.size
            if (node := current_node()) is not None:
                self._gains[node] = self._gains.get(node, 1) * factor

    def _spread(self, name: str, inputs: list[Tensor], results: list[Tensor]) -> None:
        marks = self._read_marks(name, inputs) if results else {}
        if not marks:
            return
        if name not in _REARRANGES:
            if not torch.is_grad_enabled():
                return
            is_outer = name in _BROADCASTS and all(results[0].numel() > each.numel() for each in inputs)
            compared_at = here() if name in _PAIRS_ROWS or is_outer else None
            changed = {
                gather: _Mark(False, mark.compared_at or compared_at) for gather, mark in marks.items()
            }
        for result in filter(Tensor.is_floating_point, results):
            if result.numel() == 1:
                if node_of(result) is not None:
                    with unobserved():
                        value = float(taint.local(result).detach())
                    for gather, mark in marks.items():
                        gather.terms[result.grad_fn] = value, mark.compared_at
            elif (facts := taint.facts(result)) not in self._marks:  # A view keeps the marks that it has.
                self._marks[facts] = marks if name in _REARRANGES else changed

    def _read_marks(self, name: str, inputs: list[Tensor]) -> dict[_Gather, _Mark]:
        marks: dict[_Gather, _Mark] = {}
        for tensor in inputs:
            for gather, mark in self._marks.get(taint.facts(tensor), {}).items():
                if gather not in marks or mark.compared_at:
                    marks[gather] = mark
                if mark.is_rearranged_only and tensor.requires_grad:
                    if name in _DETACHES:
                        gather.detached_at = here()
                    elif node_of(tensor) is not None:
                        gather.carriers.add(tensor.grad_fn)
                    elif torch.is_grad_enabled():
                        gather.is_leaf = True
        return marks

    def begin_backward(self, reached: set[Any], scales: dict[Any, Scale]) -> list[Fields]:
        """The gathers that its loss reads. What the backward itself shows is filled in by `end_step`."""
        found = []
        for gather in self._gathers:
            terms = {node: term for node, term in gather.terms.items() if node in reached}
            if not terms:
                continue
            before = behind([gather.source])
            if not (trained := before & self.parameters.by_node.keys()):
                continue
            loss = math.fsum(value for value, _ in terms.values())
            scale, *others = {scales.get(node, Scale()) for node in terms}
            fields = {
                "stack": gather.stack,
                "detached_at": gather.detached_at,
                "compared_at": next((stack for _, stack in terms.values() if stack), None),
                "starves": not trained <= reached,
                "loss": loss if math.isfinite(loss) else 0,
                **({} if others else vars(scale)),
            }
            self._used.append((gather, behind(gather.carriers & reached), fields))
            found.append(fields)
        return found

    def reduced_in_place(self, means: dict[Any, float]) -> list[Fields]:
        """Autograd does not see the sum, but does see the division that makes an average of it."""
        return [
            {"route": "in_place", "stack": stack, "is_mean": True, "gain": means[node]}
            for node, stack in self._reduced.items()
            if math.isfinite(means.get(node, math.nan))
        ]

    def end_step(self) -> None:
        for gather, carried_to, fields in self._used:
            # A hook on the gathered tensor runs as part of that tensor's own node.
            on_the_way = [node for node in self._gains if gather.source in behind([node])]
            if gather.is_leaf:
                fields["route"] = "by_hand"
            elif not self._summing.isdisjoint(on_the_way):
                fields["route"] = "summed"
            elif gather.source in carried_to:
                fields["route"] = "own_part"
            gain = math.prod(self._gains[node] for node in on_the_way if node in carried_to)
            fields.update(gain=gain if math.isfinite(gain) else 0, is_rescaled=self._is_rescaled)
        self._clear()
