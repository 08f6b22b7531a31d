"""Builds one execution: autograd's own nodes, and the events, cuts and reads that refer to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from ddplint.explore.protocol import Fields, Gap, ParameterKey
from ddplint.observe.parameters import Parameters, Tracked
from ddplint.observe.replay.journal import Journal
from ddplint.observe.sites import Stack, here, is_user_code
from ddplint.patches.torch_private import CustomFunctionNode, sequence_number

_NODE_FIELDS = {"node", "segment"}
_NODE_LIST_FIELDS = {"nodes", "roots", "inputs", "captured", "zeroing"}


class Recorder:
    def __init__(self) -> None:
        self.parameters = Parameters()
        self.active = False
        self.steps = self.forward_depth = 0
        self.is_in_model: Callable[[], bool] = lambda: False
        """Also in one without DDP, whose forward `forward_depth` does not count."""
        self.journal: Journal | None = None
        self.events: list[Fields] = []
        self.gaps: dict[Gap, None] = {}
        self.reads_in_call: set[ParameterKey] | None = None
        """While a compiled call runs, the parameters that it has used with gradients on."""
        self.compiled_at: Stack | None = None
        self._clear()

    def _clear(self) -> None:
        self.segments: list[Fields] = []
        self.zeroing: list[Any] = []
        self.buffer_overwrites = 0
        """How many forwards have broadcast the buffers in a way that autograd counts as a write."""
        self.reached: list[Tracked] = []
        self._edges: dict[Any, list[Any] | ParameterKey] = {}
        self._order: dict[Any, int] = {}
        self._cuts: dict[tuple[Any, ...], dict[Any, None]] = {}
        self._reads: dict[ParameterKey, Fields] = {}
        self._read_kinds: dict[ParameterKey, tuple[bool, bool]] = {}

    def begin_step(self) -> None:
        # Collectives made while the job was built count towards its first step.
        self.events = [event for event in self.events if event["type"] in ("collective", "wait", "gpu")]
        self._clear()
        self.active = True
        self.steps += 1

    def spoil_journal(self) -> None:
        if self.journal:
            self.journal.is_plain = False

    def add_event(self, type: str, **fields: Any) -> Fields:
        self.events.append({"type": type, **fields})
        return self.events[-1]

    def add_change(self, kind: str, parameters: list[ParameterKey]) -> None:
        change = {"type": "change", "kind": kind, "stack": here()}
        if self.events and change.items() <= self.events[-1].items():
            self.events[-1]["parameters"] += parameters
        else:
            self.add_event(**change, parameters=list(parameters))  # type: ignore[arg-type]

    def forget_last_changes(self) -> None:
        """A change after the last backward, as in a trainer's clean-up, is the cause of nothing."""
        for event in reversed(self.events):
            if event["type"] in ("forward", "run"):
                return
            if event["type"] == "change":
                event["parameters"] = []

    def note(self, gap: Gap) -> None:
        self.gaps[gap] = None

    def node_of(self, tensor: Any) -> Any:
        """The node that `tensor` sends its gradient to, if a parameter can lie behind it."""
        if not isinstance(tensor, torch.Tensor):
            return tensor.node  # A GradientEdge.
        if isinstance(tensor.grad_fn, CustomFunctionNode):
            self.walk([tensor.grad_fn])  # In an older torch, holding it does not keep its edges.
        if tensor.grad_fn is not None or not tensor.requires_grad:
            return tensor.grad_fn
        tracked = self.parameters.find(tensor)
        if tracked and self.parameters.is_shard(tensor):
            return tracked.node  # An accumulator that was made now could have the shape of a shard.
        return self.parameters.node(tracked) if tracked else None

    def nodes_of(self, tensors: Iterable[Any]) -> list[Any]:
        return [node for node in map(self.node_of, tensors) if node is not None]

    def walk(self, roots: Iterable[Any]) -> None:
        pending = list(roots)
        while pending:
            node = pending.pop()
            if node in self._edges:
                continue
            following = [after for after, _ in node.next_functions if after is not None]
            is_leaf = not following and hasattr(node, "variable")
            tracked = self.parameters.owner_of(node) if is_leaf else None
            if tracked:
                self.reached.append(tracked)
            self._edges[node] = tracked.key if tracked else following
            self._order[node] = sequence_number(node)
            pending += following

    def behind(self, roots: Iterable[Any]) -> list[Any]:
        """These nodes, which have been walked, and all that they pass gradient to."""
        found = list(dict.fromkeys(roots))
        seen = set(found)
        for node in found:
            following = self._edges[node]
            for after in following if isinstance(following, list) else ():
                if after not in seen:
                    seen.add(after)
                    found.append(after)
        return found

    def parameters_behind(self, root: Any) -> set[ParameterKey]:
        self.walk([root])
        return {edge for node in self.behind([root]) if isinstance(edge := self._edges[node], ParameterKey)}

    def add_edges(self, node: Any, following: list[Any]) -> None:
        """Edges that the real job's graph has, and this run's lacks."""
        self.walk([node, *following])
        edges = self._edges[node]
        assert isinstance(edges, list)
        edges += following

    def read(self, tensor: torch.Tensor, is_live: bool = True, stack: Stack | None = None) -> None:
        """Keeps the first use, but prefers one that can give it a gradient, and then one in a forward."""
        tracked = self.parameters.find(tensor)
        if tracked is None:
            return
        if self.reads_in_call is not None and torch.is_grad_enabled():
            self.reads_in_call.add(tracked.key)
        if self.journal:
            self.journal.uses.append((tensor, is_live, stack := stack or here()))
        inside = self.forward_depth > 0
        kind = is_live, inside or self.is_in_model()
        if tracked.key not in self._reads or kind > self._read_kinds[tracked.key]:
            stack = stack or here()
            stack = stack if inside else _without_framework(stack)
            self._reads[tracked.key] = {"parameter": tracked.key, "stack": stack, "in_forward": inside}
            self._read_kinds[tracked.key] = kind

    def cut(self, reason: str, operation: str, nodes: list[Any], stack: Stack, context: Any = None) -> None:
        if nodes and self.journal:
            self.journal.cuts.append((reason, operation, nodes, stack, context))
        if nodes:
            self._cuts.setdefault((reason, operation, stack, context), {}).update(dict.fromkeys(nodes))

    def end_step(self) -> Fields:
        self.active = False
        cuts = [
            {
                "reason": reason,
                "operation": operation,
                "nodes": list(nodes),
                "stack": stack,
                "context": context,
            }
            for (reason, operation, stack, context), nodes in self._cuts.items()
        ]
        body = {"events": self.events, "cuts": cuts, "segments": self.segments, "zeroing": self.zeroing}
        _map_nodes(body, lambda node: self.walk([node]))
        order = sorted(self._edges, key=self._order.__getitem__)
        ids = {node: index for index, node in enumerate(order)}
        edges = (self._edges[node] for node in order)
        execution = {
            "nodes": [[ids[after] for after in edge] if isinstance(edge, list) else edge for edge in edges],
            **_map_nodes(body, ids.__getitem__),
            "reads": list(self._reads.values()),
        }
        self.events = []
        self._clear()
        return execution


def _without_framework(stack: Stack) -> Stack:
    """Up to the user's hook that a trainer called, which says more than the line that starts the trainer."""
    is_own = [is_user_code(frame.file) for frame in stack.frames]
    ends = (at for at in range(1, len(is_own)) if is_own[at - 1] and not is_own[at])
    return Stack(stack.frames[: next(ends, None)])


def is_ddps_own(event: Fields) -> bool:
    """Whether it is a collective that DDP issues around the model's forward, and not inside it."""
    return event.get("purpose") in ("constructor", "buffers")


def _map_nodes(value: Any, convert: Any, field: str = "") -> Any:
    if field in _NODE_LIST_FIELDS:
        return [convert(node) for node in value]
    if field in _NODE_FIELDS:
        return None if value is None else convert(value)
    if isinstance(value, dict):
        return {key: _map_nodes(item, convert, key) for key, item in value.items()}
    return [_map_nodes(item, convert) for item in value] if isinstance(value, list) else value
