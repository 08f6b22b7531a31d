"""Makes a step's many like forwards cheap: the middle of a deep accumulation, and long evaluations."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ddplint.observe import outputs
from ddplint.observe.recorder import is_ddps_own
from ddplint.observe.sites import here
from ddplint.observe.values.shapes import ShapeRule, Shapes
from ddplint.observe.wrappers import Wrappers
from ddplint.patches.torch_private import no_function_mode, tree_leaves, tree_map

REAL_CALLS = 2
MIN_PARAMETERS = 32
"""A smaller model is cheap enough to run every time."""


@dataclass
class _Calls:
    count: int = 0
    is_plain: bool = True
    """No collective or backward inside, and a result that can be copied."""
    sizes: Any = None
    result: Any = None


class Repeats:
    def __init__(self, wrappers: Wrappers) -> None:
        self.wrappers = wrappers
        self._calls: dict[Any, _Calls] = {}
        self._rules: dict[Any, ShapeRule] = {}

    def end_step(self) -> None:
        self._calls.clear()

    def forward(self, call: Any, wrapper: Any, args: Any, kwargs: Any, may_skip: bool) -> Any:
        wrappers, events = self.wrappers, self.wrappers.recorder.events
        with_grad = torch.is_grad_enabled()
        key = (
            wrapper.reducer.key,
            with_grad,
            wrapper.require_backward_grad_sync,
            wrapper.module.training,
            here(1),
        )
        calls = self._calls.setdefault(key, _Calls())
        calls.count += 1
        sizes = [tuple(found.tensor.shape) for found in outputs.find((args, kwargs))]
        rule = self._rules.setdefault(key, ShapeRule())
        is_large = len(wrapper.reducer.parameters) >= MIN_PARAMETERS
        if calls.count > REAL_CALLS and calls.is_plain and is_large:
            if with_grad and may_skip:  # It leaves no event, as if the accumulation were shallower.
                shapes = rule.predict(sizes)
                if shapes is None or len(shapes) != len(_shapes(calls.result)):
                    with self._unrecorded():
                        calls.sizes, calls.result = sizes, wrapper.module(*args, **kwargs)
                    rule.learn(sizes, shapes := _shapes(calls.result))
                return _copy(calls.result, shapes)
            if not with_grad and sizes == calls.sizes:
                wrappers.substitute = lambda: _copy(calls.result, _shapes(calls.result))
                return call(wrapper, *args, **kwargs)
        before = len(events)
        result = call(wrapper, *args, **kwargs)
        leaves = {id(leaf) for leaf in tree_leaves(result)}
        calls.is_plain &= all(id(found.tensor) in leaves for found in outputs.find(result))
        calls.is_plain &= not any(
            event["type"] in ("collective", "run") and not is_ddps_own(event) for event in events[before:]
        )
        calls.sizes, calls.result = sizes, result
        rule.learn(sizes, _shapes(result))
        return result

    @contextlib.contextmanager
    def _unrecorded(self) -> Iterator[None]:
        recorder, trace = self.wrappers.recorder, sys.gettrace()
        sys.settrace(None)
        recorder.active = False
        try:
            with torch.no_grad():
                yield
        finally:
            recorder.active = True
            sys.settrace(trace)


def _shapes(result: Any) -> Shapes:
    return [tuple(leaf.shape) for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def _copy(result: Any, shapes: Shapes) -> Any:
    """The same values, or zeros where the shape differs, with a backward that reaches no parameter."""
    wanted = iter(shapes)

    def copy(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if (shape := next(wanted)) != leaf.shape:
            leaf = torch.zeros(shape, dtype=leaf.dtype)
        return leaf.detach().requires_grad_(torch.is_grad_enabled() and leaf.is_floating_point()).clone()

    with no_function_mode():
        return tree_map(copy, result)
