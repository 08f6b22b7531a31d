"""What `torch.compile` changes for DDP, found by letting Dynamo trace in a fork.

AOTAutograd makes each graph one autograd node, so a backward through one of its outputs reaches all
the parameters that it read. The call itself always runs eagerly. Dynamo is asked only where that
can matter: where an output lacks a parameter that was read, and under `fullgraph`.
"""

from __future__ import annotations

import contextlib
import os
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from ddplint.explore.protocol import Gap, ParameterKey
from ddplint.folders import OWN_FOLDER
from ddplint.host import processes
from ddplint.observe import outputs
from ddplint.observe.sites import Frame, Stack, is_machinery
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.observe.wrappers import Wrappers
from ddplint.patches import compiling, flex_attention, registry, torch_private
from ddplint.patches.compiling import Compiled
from ddplint.patches.torch_private import unobserved
from ddplint.programs import instrument
from ddplint.programs.errors import GraphBreak
from ddplint.programs.watched import plain

MAX_TRACES = 4
"""For one compiled thing. Each path through it needs another."""
MAX_ELEMENTS_WITH_BREAKS = 1 << 25
"""Between its graphs, Dynamo runs Python on real tensors. A larger model is followed to its first break."""


@dataclass
class _Trace:
    reached: list[set[int]] = field(default_factory=list)
    """For each output that requires grad, the ids of the parameters that its node leads to."""
    graph_break: str = ""
    stack: Stack = field(default_factory=Stack)
    failure: str = ""


class CompiledCalls:
    def __init__(self, wrappers: Wrappers, values: ValueMode, modes: contextlib.ExitStack) -> None:
        self.wrappers, self.recorder, self.values, self.modes = wrappers, wrappers.recorder, values, modes
        self._traces: dict[Compiled, dict[Any, _Trace]] = {}
        self._is_inside = False

    def call(self, compiled: Compiled, args: Any, kwargs: Any) -> Any:
        recorder = self.recorder
        if not recorder.active or self._is_inside or not torch.is_grad_enabled():
            return compiled.subject(*args, **kwargs)
        recorder.note(
            Gap(
                "compiled",
                "torch.compile was followed where it changes the gradients' flow; nothing was compiled",
            )
        )
        if compiled.options.get("fullgraph"):
            trace = self._trace(compiled, None, args, kwargs)
            if trace.graph_break:
                raise GraphBreak(trace.graph_break, trace.stack, compiled.stack)
            if trace.failure:
                message = f"fullgraph=True was not tried, since Dynamo could not be followed: {trace.failure}"
                recorder.note(Gap("not_reached", message, compiled.stack))
        self._is_inside, recorder.reads_in_call = True, set()
        try:
            result = compiled.subject(*args, **kwargs)
        finally:
            self._is_inside, read, recorder.reads_in_call = False, recorder.reads_in_call, None
        if compiled.options.get("backend") != "eager":  # That one has no AOTAutograd.
            self._join_outputs(compiled, read, result, args, kwargs)
        return result

    def _join_outputs(
        self, compiled: Compiled, read: set[ParameterKey], result: Any, args: Any, kwargs: Any
    ) -> None:
        recorder = self.recorder
        with unobserved():
            nodes = recorder.nodes_of(_differentiable(result))
            lacking = [frozenset(read - recorder.parameters_behind(node)) for node in nodes]
        if not any(lacking):
            return
        trace = self._trace(compiled, tuple(lacking), args, kwargs)
        if len(trace.reached) != len(nodes):
            reason = trace.failure or trace.graph_break or "it took another path"
            message = f"the uncompiled model was judged, since Dynamo could not be followed: {reason}"
            return recorder.note(Gap("not_reached", message, compiled.stack))
        for node, keys, reached in zip(nodes, lacking, trace.reached, strict=True):
            joined = [
                each
                for each in recorder.parameters.by_tensor.values()
                if each.key in keys and id(each.tensor) in reached
            ]
            if joined:
                recorder.add_edges(node, [recorder.parameters.node(each) for each in joined])
                recorder.compiled_at = compiled.stack
        return None

    def _trace(self, compiled: Compiled, path: Any, args: Any, kwargs: Any) -> _Trace:
        known = self._traces.setdefault(compiled, {})
        if path not in known and len(known) >= MAX_TRACES:
            return _Trace(failure=f"it has more than {MAX_TRACES} paths")
        if path not in known:
            must_be_whole = path is None or self.values.hollow.elements > MAX_ELEMENTS_WITH_BREAKS
            known[path] = _in_fork(lambda: self._run_dynamo(compiled, must_be_whole, args, kwargs))
        return known[path]

    def _run_dynamo(self, compiled: Compiled, must_be_whole: bool, args: Any, kwargs: Any) -> _Trace:
        sys.settrace(None)
        self.recorder.active = False
        self.modes.close()
        registry.undo()
        flex_attention.allow_backward()  # Dynamo would take the refusal for a graph break.
        instrument.switch_off()
        for wrapper in self.wrappers.built if compiled.options.get("fullgraph") else ():
            # Dynamo stops at the real ones, which are C++, and so never calls them.
            wrapper.logger, wrapper.reducer = (
                dist.Logger.__new__(dist.Logger),
                dist.Reducer.__new__(dist.Reducer),
            )
        del os.environ["TORCHDYNAMO_DISABLE"]
        args, kwargs = torch_private.tree_map(plain, (args, kwargs))
        compiling.listener.call = lambda inner, args, kwargs: inner.subject(*args, **kwargs)
        try:
            traced = compiling.real_compile(
                compiled.subject, backend=self._one_node, fullgraph=must_be_whole, dynamic=False
            )
            result = traced(*args, **kwargs)
        except torch_private.graph_break_errors() as error:
            frames = list(reversed(getattr(error, "real_stack", None) or ()))
            if frames and frames[0].filename.startswith(OWN_FOLDER):
                raise  # It met a counter that is being watched, which the real job does not have.
            own = [each for each in frames if not is_machinery(each.filename)]
            stack = Stack(tuple(Frame(each.filename, each.lineno, function=each.name) for each in own))
            return _Trace(graph_break=str(error).strip().splitlines()[0], stack=stack)
        return _Trace([_leaves_behind(tensor.grad_fn) for tensor in _differentiable(result)])

    def _one_node(self, graph: Any, example_inputs: Any) -> Any:
        """A backend for Dynamo."""

        def run(*inputs: Any) -> Any:
            with self.values:
                results = list(graph(*inputs))
            live = [
                at for at, result in enumerate(results) if torch.is_tensor(result) and result.requires_grad
            ]
            joined = (
                _Graph.apply([results[at] for at in live], *filter(torch.is_tensor, inputs)) if live else ()
            )
            for at, result in zip(live, joined, strict=True):
                results[at] = result
            return results

        return run


def _differentiable(result: Any) -> list[torch.Tensor]:
    return [found.tensor for found in outputs.find(result) if found.tensor.grad_fn is not None]


class _Graph(torch.autograd.Function):
    """As AOTAutograd's own Function: an edge to each input, and a gradient only for outputs that need one."""

    @staticmethod
    def forward(ctx: Any, results: list[Any], *inputs: Any) -> Any:
        return tuple(result.detach() for result in results)


def _leaves_behind(root: Any) -> set[int]:
    seen, pending = {root}, [root]
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None and node not in seen:
                seen.add(node)
                pending.append(node)
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def _in_fork(work: Any) -> _Trace:
    """Dynamo, its caches and whatever the traced code changes all end with the fork."""

    def attempt() -> _Trace:
        try:
            return work()
        except Exception as error:
            return _Trace(failure=f"{type(error).__name__}: {error}".strip().splitlines()[0])

    try:
        return processes.result_of_fork(attempt)
    except ChildProcessError as error:
        return _Trace(failure=str(error))
