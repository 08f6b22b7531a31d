"""Sees every aten operator: spreads taint, and passes on hollow tensors, draws and collectives."""

from __future__ import annotations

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
from ddplint.world.collectives import Collectives

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_DIVISIONS = {"remainder", "fmod", "div", "floor_divide"}
_SELECTIONS = {"argmax", "argmin", "topk", "sort", "max", "min", "nonzero", "multinomial", "kthvalue"}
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
    def __init__(self, hollow: Hollow, variation: Variation, collectives: Collectives) -> None:
        super().__init__()
        self.hollow, self.variation, self.collectives = hollow, variation, collectives
        self.draws = TorchDraws(variation)
        self.operations = 0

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
            if op.is_view or op.namespace == "profiler":
                return func(*args, **kwargs)
            if "c10d" in op.namespace:
                return self.collectives.run(func, op, args, kwargs)
            if op.namespace == "aten" and not types:  # Others may run the job's own Python.
                return untraced(self._compute, func, op, args, kwargs)
            return self._compute(func, op, args, kwargs)

    def _compute(self, func: Any, op: Operator, args: Any, kwargs: Any) -> Any:
        inputs = taint.tensors_in((*args, *kwargs.values()))
        storages = [taint.storage_of(tensor) for tensor in inputs]
        hollow = True in [getattr(storage, "hollow", False) for storage in storages]
        drawing = op.is_random and self.variation.in_step
        stream = self.draws.stream(kwargs) if drawing else 0
        result = self.hollow.run(func, op, args, kwargs, inputs, hollow)

        bits = 0
        for storage in storages[1:] if op.is_template or op.name in _OVERWRITES else storages:
            bits |= getattr(storage, "taint", 0)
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
            _spread(op, output, bits)
        return result

    def _reveal(self, op: Operator, inputs: list[torch.Tensor], bits: int) -> None:
        if op.name == "index":  # Only a mask decides the shape of the result.
            bits = 0
            for index in inputs[1:]:
                bits |= taint.of(index) if index.dtype is torch.bool else 0
        if bits:
            self.variation.escape(bits)


def _spread(op: Operator, output: torch.Tensor, bits: int) -> None:
    storage = taint.storage_of(output)
    if op.name in _SELECTIONS and bits & taint.INVENTED and not output.is_floating_point():
        bits = bits & ~taint.INVENTED | taint.DATA  # Real weights could select the same.
    if getattr(storage, "hollow", False):
        bits |= taint.INVENTED
    if op.written and bits & taint.LOCAL and getattr(storage, "taint", 0) == taint.GRADIENT:
        storage.written_at = here()
    whole = output.layout is torch.strided and op.name in _OVERWRITES and _covers(output, storage)
    if whole:
        storage.taint = bits
    elif bits:
        storage.taint = getattr(storage, "taint", 0) | bits


def _covers(tensor: torch.Tensor, storage: Any) -> bool:
    return not hasattr(storage, "nbytes") or tensor.numel() * tensor.element_size() >= storage.nbytes()


def _forget_draw(tensor: torch.Tensor) -> None:
    storage = taint.storage_of(tensor)
    watch = getattr(storage, "watch", None)
    if watch is not None and not watch.counts:
        storage.watch = None


def _report_threshold(op: Operator, args: Any) -> None:
    for subject, other in (args[:2], args[1::-1]):
        watch = getattr(taint.storage_of(subject), "watch", None) if torch.is_tensor(subject) else None
        if watch is None or not (watch.counts or op.name in _COMPARISONS):
            continue
        if not torch.is_tensor(other) or (other.numel() == 1 and not taint.of(other)):
            watch.report(float(other))
