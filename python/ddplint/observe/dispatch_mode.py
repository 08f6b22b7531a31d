"""Sees every aten operator: spreads taint, and passes on hollow tensors and draws."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from ddplint.observe import operators, taint
from ddplint.observe.hollow import Hollow
from ddplint.observe.operators import Operator
from ddplint.observe.sites import here
from ddplint.observe.torch_draws import TorchDraws
from ddplint.observe.untraced import untraced
from ddplint.observe.variation import Variation
from ddplint.patches.torch_private import DispatchMode, no_function_mode

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_DIVISIONS = {"remainder", "fmod", "div", "floor_divide"}
_SELECTIONS = {"argmax", "argmin", "topk", "sort", "max", "min", "nonzero", "multinomial", "kthvalue"}
_BUILT_ON_C10D = {"_c10d_functional", "_c10d_functional_autograd", "_dtensor"}
_OVERWRITES = {
    "copy_",
    "zero_",
    "fill_",
    "uniform_",
    "normal_",
    "random_",
    "_foreach_zero_",
    "_foreach_copy_",
}


class ValueMode(DispatchMode):
    def __init__(self, hollow: Hollow, variation: Variation) -> None:
        super().__init__()
        self.hollow, self.variation = hollow, variation
        self.draws = TorchDraws(variation)
        self.operations = 0
        self.is_updating = False
        """An optimizer is taking its step, so a write to state is not noted in `changed_at`."""
        self.notes_reads = False
        self.state_read: set[int] = set()
        """The ids of the `Facts` of the state that operators have read while `notes_reads` was set."""
        self.drawing_on: Callable[[int | None], contextlib.AbstractContextManager[Any]]
        self.drawing_on = contextlib.nullcontext
        """Entered around each use of a generator, with the device of the operator's inputs."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with no_function_mode():
            if torch.is_inference_mode_enabled():  # Autograd is what usually takes composites apart.
                with self:
                    result = func.decompose(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            op = operators.describe(func)
            self.operations += 1
            if op.is_view or op.namespace in ("profiler", "c10d"):
                return func(*args, **kwargs)
            if op.namespace in _BUILT_ON_C10D:
                if types:  # A tensor subclass calls the operator again, on the tensors that it wraps.
                    return NotImplemented
                is_meta = any(tensor.is_meta for tensor in taint.tensors_in(args))
                backend = torch.DispatchKey.Meta if is_meta else torch.DispatchKey.CPU
                with self:  # The kernel's own copy of a hollow tensor must be hollow too.
                    return func.redispatch(torch.DispatchKeySet(backend), *args, **kwargs)
            if op.namespace == "aten" and not types:  # Others may run the job's own Python.
                return untraced(self._compute, func, op, args, kwargs)
            return self._compute(func, op, args, kwargs)

    def _compute(self, func: Any, op: Operator, args: Any, kwargs: Any) -> Any:
        inputs = taint.tensors_in((*args, *kwargs.values()))
        known = [taint.facts(tensor) for tensor in inputs]
        hollow = True in [facts.hollow for facts in known]
        device = _device_of(known)
        drawing = op.is_random and self.variation.in_step
        if op.is_seeded:
            with self.drawing_on(device):
                stream = self.draws.stream(kwargs) if drawing else 0
                result = self.hollow.run(func, op, args, kwargs, inputs, hollow)
        else:
            result = self.hollow.run(func, op, args, kwargs, inputs, hollow)

        bits, sources = 0, taint.NO_SOURCES
        for facts in known[1:] if op.is_template or op.name in _OVERWRITES else known:
            bits |= facts.bits
            if facts.sources:
                sources |= facts.sources
            if facts.is_state and self.notes_reads:
                self.state_read.add(id(facts))
        if op.reveals_values:
            self._reveal(op, inputs, bits)
        if op.name in _COMPARISONS or op.name in _DIVISIONS:
            _report_threshold(op, args)

        bound = op.bind(args, kwargs) if op.written or drawing else {}
        outputs = taint.tensors_in([bound[name] for name in op.written] if op.written else [result])
        if op.written:
            for output in outputs:
                _forget_draw(output)
        if drawing and outputs:
            bits |= self.draws.observe(op.name, bound, stream, outputs[0])
        for output in outputs:
            facts = taint.facts(output)
            if not op.written:
                facts.device = device
            elif facts.is_state and not self.is_updating:
                facts.changed_at = here()
            _spread(op, output, facts, bits, sources)
        return result

    def _reveal(self, op: Operator, inputs: list[torch.Tensor], bits: int) -> None:
        if op.name == "index":  # Only a mask decides the shape of the result.
            bits = 0
            for index in inputs[1:]:
                bits |= taint.of(index) if index.dtype is torch.bool else 0
        if bits:
            self.variation.escape(bits)


def _device_of(known: list[taint.Facts]) -> int | None:
    device = taint.HOST if known else None
    for facts in known:
        if facts.device is None:
            device = None
        elif facts.device != taint.HOST:
            return facts.device
    return device


def _spread(
    op: Operator, output: torch.Tensor, facts: taint.Facts, bits: int, sources: frozenset[str]
) -> None:
    if op.name in _SELECTIONS and bits & taint.INVENTED and not output.is_floating_point():
        bits = bits & ~taint.INVENTED | taint.DATA  # Real weights could select the same.
    if facts.hollow:
        bits |= taint.INVENTED
    if op.written and bits & taint.LOCAL and facts.bits == taint.GRADIENT:
        facts.written_at = here()
    if output.layout is torch.strided and op.name in _OVERWRITES and _covers(output):
        facts.bits, facts.sources = bits, sources
    else:
        facts.bits |= bits
        if sources:
            facts.sources |= sources


def _covers(tensor: torch.Tensor) -> bool:
    return tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes()


def _forget_draw(tensor: torch.Tensor) -> None:
    facts = taint.facts(tensor)
    if facts.watch is not None and not facts.watch.counts:
        facts.watch = None


def _report_threshold(op: Operator, args: Any) -> None:
    for subject, other in (args[:2], args[1::-1]):
        watch = taint.facts(subject).watch if torch.is_tensor(subject) else None
        if watch is None or not (watch.counts or op.name in _COMPARISONS):
            continue
        if not torch.is_tensor(other) or (other.numel() == 1 and not taint.of(other)):
            watch.report(float(other))
