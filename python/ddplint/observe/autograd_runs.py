"""Records each run of the autograd engine, and the custom Functions that start runs of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ddplint.explore.protocol import Fields, ParameterKey
from ddplint.observe.gradients import Gradients
from ddplint.observe.parameters import Tracked
from ddplint.observe.plain_backward import PlainBackward
from ddplint.observe.recorder import Recorder
from ddplint.observe.sites import here
from ddplint.observe.values import taint
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import unobserved


@dataclass
class OpenFunction:
    """A custom Function whose forward is running."""

    used: dict[Any, None] = field(default_factory=dict)
    """The nodes of the values with gradient that it has used so far."""


class AutogradRuns:
    def __init__(self, recorder: Recorder, gradients: Gradients, plain: PlainBackward) -> None:
        self.recorder, self.gradients, self.plain = recorder, gradients, plain
        self.function: OpenFunction | None = None
        self.observe_calls: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
        self.after_backward: Callable[[], None] = lambda: None
        self.on_unrecorded: Callable[[], None] = lambda: None
        self.on_roots: Callable[[Any], None] = lambda roots: None
        self.count = 0
        self.has_created_graph = False
        self._open: list[Fields] = []
        self._hooked: set[ParameterKey] = set()

    def install(self) -> None:
        torch_private.wrap_engine(self._run)

        def watch(original: Any) -> Any:  # A classmethod in Python, or from torch 2.16 on one in C++.
            def apply(function: type, /, *args: Any, **kwargs: Any) -> Any:
                return self._apply(function, lambda: original.__get__(None, function)(*args, **kwargs), args)

            return classmethod(apply)

        registry.patch(
            "torch.autograd:Function.apply", watch, "a custom Function may use values that it was not given"
        )

    def _run(
        self, run: Callable[[], Any], roots: Any, inputs: Any, accumulate: bool, creates_graph: bool
    ) -> Any:
        self.count += 1
        self.has_created_graph |= creates_graph
        if not self.recorder.active:
            self.on_unrecorded()
        if not self.recorder.active or torch_private.in_functorch_transform():
            return run()
        recorder = self.recorder
        with unobserved():
            fields: Fields = {
                "kind": "backward" if accumulate else "grad",
                "roots": recorder.nodes_of(roots),
                "restricted": bool(inputs),
                "inputs": [self._input_node(tensor) for tensor in inputs or ()],
                "undefined": [],
                "sparse": [],
                "inner": [],
                "stack": here(),
            }
            recorder.walk(fields["roots"])
            for tracked in recorder.reached:
                self._hook(tracked)
        if self._open:
            self._open[-1]["inner"].append(fields)
            fields["segment"] = torch_private.current_node()
        else:
            self.gradients.flush()
            fields = recorder.add_event("run", **fields)
        is_ordinary = accumulate and not (inputs or creates_graph or self._open)
        self.on_roots(roots)
        self._open.append(fields)
        try:
            # torch turns function modes off here, but checkpoints rerun code.
            with self.observe_calls():
                result = self.plain.run(run, roots, fields) if is_ordinary else run()
        finally:
            self._open.pop()
        if not self._open and not accumulate:
            self.gradients.flush(after_backward=True)
        with unobserved():
            for gradient in taint.tensors_in(result or ()):
                taint.add(gradient, taint.LOCAL)
            for gradient, tensor in zip(result or (), inputs or (), strict=False):
                self.gradients.cargo.label(gradient, tensor)
        if accumulate and not self._open:
            self.after_backward()
        return result

    def _input_node(self, tensor: Any) -> Any:
        return self.recorder.node_of(tensor) or torch_private.accumulator(tensor)

    def _hook(self, tracked: Tracked) -> None:
        def note(gradients: tuple[torch.Tensor | None, ...]) -> None:
            self.gradients.cargo.label(gradients[0], tracked.tensor)
            with unobserved():
                if self._open and (gradients[0] is None or gradients[0].is_sparse):
                    self._open[-1]["undefined" if gradients[0] is None else "sparse"].append(tracked.key)

        if tracked.key not in self._hooked:
            self._hooked.add(tracked.key)
            tracked.node.register_prehook(note)

    def _apply(self, function: type, call: Callable[[], Any], args: tuple[Any, ...]) -> Any:
        recorder = self.recorder
        if not recorder.active or self.function or not torch.is_grad_enabled():
            return call()
        if function.__module__.startswith("ddplint.") or torch_private.in_functorch_transform():
            return call()
        opened = self.function = OpenFunction()
        try:
            result = call()
        finally:
            self.function = None
        with unobserved():
            arguments = recorder.nodes_of(arg for arg in args if isinstance(arg, torch.Tensor))
            captured = [node for node in opened.used if node not in arguments]
            results = (t for t in taint.tensors_in([result]) if t.grad_fn not in (None, *arguments))
            made = recorder.nodes_of(results)
            starved = not any(isinstance(arg, torch.Tensor) and arg.requires_grad for arg in args)
        if made and captured:
            recorder.segments.append({"node": made[0], "captured": captured, "stack": here()})
        elif not made:
            reason = "checkpoint" if starved and any(callable(arg) for arg in args) else "function"
            recorder.cut(reason, function.__name__, [*arguments, *captured], here())
        return result
