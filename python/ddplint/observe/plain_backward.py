"""Leaves out a backward that could only repeat an earlier one. It is over half of a large model's step.

All that a backward adds to the graph comes from the Python and the backwards that it runs, and
from gradients that are undefined or sparse. One that had none of these is plain, and so is a later
one with no further kind of node, no further leaf and no new hook.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from ddplint.explore.protocol import Fields
from ddplint.observe.branches import LineTracer
from ddplint.observe.recorder import Recorder, is_ddps_own
from ddplint.observe.replay import flow
from ddplint.observe.untraced import untraced
from ddplint.observe.values import history, taint
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.patches.torch_private import unobserved

MIN_OPERATIONS = 500
"""A shorter backward is cheap enough to run every time."""


class PlainBackward:
    def __init__(self, recorder: Recorder, tracer: LineTracer, values: ValueMode) -> None:
        self.recorder, self.tracer, self.values = recorder, tracer, values
        self._known: set[Any] = set()
        self._operations_per_node = 0.0

    def forget(self) -> None:
        self._known.clear()

    def run(self, run: Callable[[], Any], roots: Any, fields: Fields) -> Any:
        """Stands in for a whole, outermost backward, whose event is `fields`."""
        if not self._applies(roots):
            return run()
        nodes = self.recorder.behind(fields["roots"])
        leaves = [node for node in nodes if hasattr(node, "variable")]
        kinds = {*map(type, nodes), *(self._kind_of_leaf(leaf) for leaf in leaves)}
        if kinds - {flow.NODE} <= self._known:
            # The explorer's budgets must not depend on this shortcut.
            self.values.operations += round(self._operations_per_node * len(nodes))
            untraced(self._invent_gradients, leaves, roots)
            return ()
        before, operations = self._signs_of_python(), self.values.operations
        result = run()
        operations = self.values.operations - operations
        is_unusual = fields["undefined"] or fields["sparse"] or fields["inner"]
        is_plain = before == self._signs_of_python() and not is_unusual
        if is_plain and operations >= MIN_OPERATIONS:
            self._known |= kinds
            self._operations_per_node = operations / len(nodes)
        return result

    def _applies(self, roots: Any) -> bool:
        """Real gradients are worth computing, and a checkpoint would repeat the forward's collectives."""
        since_forward = (event["type"] for event in reversed(self.recorder.events) if not is_ddps_own(event))
        if next((kind for kind in since_forward if kind in ("forward", "collective")), "") != "forward":
            return False
        with unobserved():
            invented = all(torch.is_tensor(root) and taint.of(root) & taint.INVENTED for root in roots)
        return invented and sys.gettrace() is not None

    def _kind_of_leaf(self, node: Any) -> Any:
        tracked = self.recorder.parameters.by_node.get(node)
        return tracked.key if tracked else None

    def _signs_of_python(self) -> tuple[int, int]:
        return self.tracer.calls, len(self.recorder.events)

    def _invent_gradients(self, leaves: list[Any], roots: Any) -> None:
        """They follow from the loss, so they differ between ranks where it does."""
        hollow, cause = self.values.hollow, history.mix(*map(history.digest, roots))
        with unobserved():
            for tensor in (leaf.variable for leaf in leaves):
                if tensor.requires_grad:
                    if tensor.grad is None:
                        tensor.grad = hollow.invented_like(tensor, cause)
                    else:
                        hollow.change(tensor.grad, cause)
                    taint.add(tensor.grad, taint.LOCAL | taint.DATA | taint.INVENTED)
