"""Runs operators without memory for large tensors.

A hollow tensor is an ordinary CPU tensor over an untouched anonymous mapping, so autograd and user
code treat it like any other. Small results of hollow inputs are invented, because models branch on
them. They depend only on the result's history and on the salt. Everything else is computed for real.
"""

from __future__ import annotations

import functools
import itertools
import math
import mmap
from collections.abc import Iterator
from typing import Any

import torch

from ddplint.observe.values import comparisons, freed_storage, history, invention, taint
from ddplint.observe.values.call import Call
from ddplint.observe.values.history import ALL_ONE, ALL_ZERO, UNIFORM
from ddplint.observe.values.invention import NOT_NEGATIVE, Range
from ddplint.observe.values.layouts import Layout, flatten, layout_of, rebuild, signature_of
from ddplint.observe.values.operator_names import named
from ddplint.observe.values.provenance import history_of
from ddplint.patches.torch_private import tree_map, unobserved

LIMIT = 1 << 16
"""Floating tensors with more elements are hollow. At 2^20, mid-sized gradients alone take gigabytes."""
TRANSIENT_LIMIT = 1 << 22
"""The most elements to compute for real in passing, where only the values can give a result."""
INTEGER_LIMIT = 1 << 26
"""Masks and indices are real up to this size, since control flow depends on them."""
_MASK_PERIOD = 1021
"""A comparison of two huge hollow tensors is invented for this many elements, and then repeated."""
_NUDGE = 1e-3
"""Enough to change a small weight in half precision."""
_SHOWN_ELEMENTS = 1024
_MAP_NORESERVE = 0x4000
_EMPTY = named("empty empty_like empty_permuted empty_strided")
_MAKE_SPARSE = named("_to_sparse _to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr")
_POOLS = named("""
    adaptive_max_pool2d adaptive_max_pool3d fractional_max_pool2d fractional_max_pool3d
    max_pool2d_with_indices max_pool3d_with_indices
""")
"""Their indices are only for the backward, so none need be plausible."""
_BROADCAST_TO_SELF = named("copy_")
_ANSWER_IN_PYTHON = named("equal allclose")
_ONLY_FLAG = named("_amp_foreach_non_finite_check_and_unscale_")
"""The real tensor that it writes says whether a value is infinite, which no hollow one is."""


class TooLarge(Exception):
    """An operator needs the values of a tensor that is too large to have any."""


class NeedsGpu(NotImplementedError):
    """An operator's own code launches a kernel that only a GPU can run."""


def is_hollow(tensor: torch.Tensor) -> bool:
    return taint.facts(tensor).hollow


def mark_hollow(tensor: torch.Tensor) -> None:
    """Treat a real tensor as hollow from now on. Its history starts from the values that it has."""
    facts = taint.facts(tensor)
    if not facts.hollow:
        facts.history, facts.place = history.digest(tensor), history.place_of(taint.local(tensor))
        facts.hollow = True
    facts.bits |= taint.INVENTED


def readable(tensor: torch.Tensor) -> torch.Tensor:
    """What Python gets to see of a hollow tensor: its first values follow from its history."""
    with unobserved():
        digest = history.digest(tensor)
        memory = mmap.mmap(-1, tensor.nbytes, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        flat = torch.frombuffer(memory, dtype=tensor.dtype)
        if UNIFORM.get(digest):
            flat.fill_(UNIFORM[digest])
        elif digest not in (ALL_ZERO, history.of_constant(0)) and tensor.is_floating_point():
            shown = flat[:_SHOWN_ELEMENTS]
            within = Range.NONNEGATIVE if taint.facts(tensor).nonnegative else Range.ANY
            shown.copy_(invention.values((len(shown),), digest, within))
        return flat.view(tensor.shape).requires_grad_(tensor.requires_grad)


class Hollow:
    def __init__(self, enabled: bool, limit: int = LIMIT) -> None:
        self.enabled, self.limit = enabled, limit
        self.elements = 0
        self.salt = 0
        """Changing it changes all invented values, and no history."""

    def run(self, call: Call) -> Any:
        if not self.enabled:
            return call.run()
        for tensor in call.inputs:
            if tensor.is_meta and call.op.key in _EMPTY:  # As when `to_empty` gives a model its memory.
                return self._shed(call, call.run())
            if tensor.layout is not torch.strided or tensor.is_meta or tensor.is_nested:
                return call.run()
        if call.reads_hollow and True in [facts.is_freed for facts in call.read_facts]:
            raise RuntimeError(f"{call.op.name} reads a tensor whose storage has been freed")
        if not call.op.written:
            return self._compute(call)
        if not call.has_hollow:
            return call.run()
        if call.op.returns_fresh:
            result = self._compute(call)
            self._write(call)
            return result
        self._write(call)
        written = tuple(call.arguments()[name] for name in call.op.written)
        return None if not call.op.returns else written[0] if call.op.returns == 1 else written

    def invent(self, call: Call) -> Any:
        """For an operator that has no kernel here. Its results are laid out by its fake implementation."""
        signature = signature_of(call)
        if call.op.returns and signature.results is None:
            return NotImplemented
        digests = _one_for_each(
            history_of(call, signature), len(flatten(signature.results)) + len(call.targets)
        )
        for target in call.targets:
            if is_hollow(target):
                history.note_write(target, taint.facts(target), next(digests))
            else:
                target.copy_(self._values(layout_of(target), next(digests), Range.NONNEGATIVE))
        result = rebuild(
            signature.results, lambda layout: self.make(layout, next(digests), Range.NONNEGATIVE)
        )
        for tensor in (*taint.tensors_in([result]), *call.targets):
            taint.add(tensor, taint.INVENTED)
        return result

    def filled(self, like: torch.Tensor, value: float) -> torch.Tensor:
        with unobserved():
            if self.enabled and self._is_large(layout_of(like)):
                tensor = self._allocate(layout_of(like), history.of_constant(value), value >= 0)
            else:
                tensor = torch.full_like(like, value)
            taint.facts(tensor).device = taint.facts(like).device
            return tensor

    def invented_like(self, like: torch.Tensor, cause: int = 0) -> torch.Tensor:
        """Its history follows from that of `like`, and from the digest of whatever else is its `cause`."""
        with unobserved():
            facts = taint.facts(like)
            tensor = self.make(layout_of(like), history.mix(history.look_up(like, facts), cause), Range.ANY)
            taint.facts(tensor).device = facts.device
            return tensor

    def change(self, tensor: torch.Tensor, cause: int) -> None:
        """In place of a write that is left out. Equal tensors stay equal if their causes are."""
        with unobserved():
            tensor = taint.local(tensor)
            facts = taint.facts(tensor)
            if facts.hollow:
                cause = history.mix(history.look_up(tensor, facts), cause)
            elif tensor.is_floating_point() and tensor.layout is torch.strided:
                tensor.data.add_(invention.values(tuple(tensor.shape), cause, Range.ANY), alpha=_NUDGE)
            history.note_write(tensor, facts, cause)

    def restate(self, tensor: torch.Tensor, digest: int, within: Range) -> None:
        """Give an invented tensor the history or the values that `make` would. The caller hides this."""
        facts = taint.facts(tensor)
        if facts.hollow:
            facts.history, facts.place, facts.parts = digest, history.place_of(tensor), None
        else:
            tensor.data.copy_(self._values(layout_of(tensor), digest, within))
            facts.nonnegative = within in NOT_NEGATIVE
            history.forget_bytes(facts)

    def _is_large(self, layout: Layout) -> bool:
        return layout.size > (self.limit if layout.is_floating else INTEGER_LIMIT)

    def _compute(self, call: Call) -> Any:
        op = call.op
        if op.key in _MAKE_SPARSE or (call.kwargs and _asks_for_another_kind(call.kwargs)):
            return call.run()
        if not call.has_hollow and self._is_cheap(call):
            return self._shed(call, call.run())
        uniform = comparisons.uniform_result(call) if call.reads_hollow else None
        if uniform is not None and op.key in _ANSWER_IN_PYTHON:
            return bool(uniform)
        signature = signature_of(call)
        if (layouts := signature.results) is None:
            return self._on_invented_inputs(call)
        if uniform is not None:
            return rebuild(
                layouts, lambda x: self.make(x, ALL_ONE if uniform else ALL_ZERO, Range.NONNEGATIVE)
            )
        within = invention.range_of(call)
        if type(layouts) is Layout and layouts.is_floating and layouts.size > self.limit:  # The usual case.
            return self._allocate(layouts, history_of(call, signature), within in NOT_NEGATIVE)
        flat = flatten(layouts)
        if not call.reads_hollow and not any(map(self._is_large, flat)):
            return call.run()
        if call.reads_hollow and (selected := self._select(call, flat)) is not None:
            return selected
        digests = _one_for_each(history_of(call, signature), len(flat))
        return rebuild(layouts, lambda layout: self.make(layout, next(digests), within))

    def _is_cheap(self, call: Call) -> bool:
        """By a quick bound on the result's size, which spares small models the slow meta kernels."""
        op, inputs = call.op, call.inputs
        if op.is_pointwise and any(t.numel() > self.limit and t.is_floating_point() for t in inputs):
            return False  # As for a small gradient that was expanded: it would be computed only to be shed.
        bound = math.prod(sorted(max(t.numel(), 1) for t in inputs)[-2:])
        if op.is_pointwise and len({t.shape for t in inputs}) == 1:
            bound = inputs[0].numel()
        if op.sizes:
            arguments = call.arguments()
            for size in (arguments.get(name) for name in op.sizes):
                for factor in size if isinstance(size, (list, tuple)) else [size] * 2:
                    bound *= max(factor, 1) if isinstance(factor, int) else 1
        # Thousands of weights, each allocated in passing, can leave a heap too large to fork.
        return bound <= (self.limit if op.key in _EMPTY else TRANSIENT_LIMIT)

    def _write(self, call: Call) -> None:
        op, targets = call.op, call.targets
        if op.written == ("self",) and (op.is_pointwise or op.key in _BROADCAST_TO_SELF):
            _check_broadcast(call)
        signature = signature_of(call)
        if op.overwrites and any(target.numel() == 0 for target in targets):
            self._resize(targets, flatten(signature.results))
        for target in targets if op.overwrites and call.reads_hollow else ():
            if target.numel() > self.limit and not is_hollow(target) and history.covers(target):
                taint.facts(target).hollow = target.is_floating_point() or target.dtype is call.read[0].dtype
        hollow_read = sum(
            t.numel() for t, facts in zip(call.read, call.read_facts, strict=True) if facts.hollow
        )
        if not op.returns_fresh and hollow_read <= TRANSIENT_LIMIT and not any(map(is_hollow, targets)):
            self._run_on_stand_ins(call)
            return
        uniform = comparisons.uniform_result(call) if call.reads_hollow and not op.returns_fresh else None
        digest = history_of(call, signature) if uniform is None else ALL_ONE if uniform else ALL_ZERO
        within = Range.ANY if op.returns_fresh else invention.range_of(call)
        for target, own in zip(targets, _one_for_each(digest, len(targets)), strict=False):
            facts = taint.facts(target)
            if facts.hollow:
                history.note_write(target, facts, own)
                facts.nonnegative = within in NOT_NEGATIVE and (facts.nonnegative or history.covers(target))
            elif op.overwrites:
                target.copy_(self._values(layout_of(target), own, within))
            elif target.is_floating_point() and op.key not in _ONLY_FLAG:
                target.add_(
                    self._values(layout_of(target), own, Range.PROBABILITY)
                )  # A variance stays positive.

    def _resize(self, targets: list[torch.Tensor], layouts: list[Layout]) -> None:
        """As a kernel does with an empty `out=` tensor."""
        for target, layout in zip(targets, layouts, strict=False):
            if target.numel() == 0 and layout.size:
                device = taint.facts(target).device
                target.set_(self.make(layout, 0, Range.ANY))
                taint.facts(target).device = device

    def _select(self, call: Call, flat: list[Layout]) -> Any:
        """Indices and masks must be ones that the operator could give, or experts would all look idle."""
        if all(layout.is_floating for layout in flat) or not any(t.is_floating_point() for t in call.inputs):
            return None
        if call.op.key in _POOLS:
            return None
        if sum(t.numel() for t in call.inputs) <= TRANSIENT_LIMIT:
            return self._on_invented_inputs(call)
        if not call.op.is_pointwise or len(flat) != 1 or self._is_large(flat[0]):
            return None
        digests = dict(zip(map(id, call.read), call.digests(), strict=True))
        if sum(facts.hollow for facts in call.read_facts) == 1:
            ordinary = tree_map(lambda a: a.new_full((), 0.5) if id(a) in digests else a, call.args)
            return flat[0].empty().fill_(call.func(*ordinary, **call.kwargs))
        periods = tree_map(lambda a: self._stand_in(a, (_MASK_PERIOD,)) if id(a) in digests else a, call.args)
        mask = call.func(*periods, **call.kwargs).repeat(flat[0].size // _MASK_PERIOD + 1)
        return flat[0].empty().copy_(mask[: flat[0].size].view(flat[0].shape))

    def _on_invented_inputs(self, call: Call) -> Any:
        return self._shed(call, self._run_on_stand_ins(call))

    def _run_on_stand_ins(self, call: Call) -> Any:
        stand_ins = {}
        for tensor in filter(is_hollow, call.inputs):
            if tensor.numel() > INTEGER_LIMIT:
                raise TooLarge(f"{call.func} needs the values of a tensor of shape {list(tensor.shape)}")
            stand_ins[id(tensor)] = torch.empty_like(tensor).copy_(self._stand_in(tensor, tensor.shape))
        args, kwargs = tree_map(lambda a: stand_ins.get(id(a), a), (call.args, call.kwargs))
        return call.func(*args, **kwargs)

    def _stand_in(self, tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
        facts = taint.facts(tensor)
        within = Range.NONNEGATIVE if facts.nonnegative else Range.ANY
        layout = layout_of(tensor)._replace(shape=tuple(shape))
        return self._values(layout, history.look_up(tensor, facts), within).to(tensor.dtype)

    def _shed(self, call: Call, result: Any) -> Any:
        """Swap the large tensors of a real result for hollow ones."""
        tensors = taint.tensors_in([result])
        large = [
            tensor
            for tensor in tensors
            if tensor.numel() > self.limit
            and tensor.layout is torch.strided
            and not (tensor.is_nested or tensor.is_meta)
            and self._is_large(layout_of(tensor))
        ]
        if not large:
            return result
        digests = _one_for_each(history_of(call, signature_of(call)), len(tensors))
        is_nonnegative = invention.range_of(call) in NOT_NEGATIVE
        swapped = {id(t): self._allocate(layout_of(t), next(digests), is_nonnegative) for t in large}
        return tree_map(lambda value: swapped.get(id(value), value), result)

    def make(self, layout: Layout, digest: int, within: Range) -> torch.Tensor:
        if self._is_large(layout) or (layout.size > LIMIT and digest not in UNIFORM):
            return self._allocate(layout, digest, within in NOT_NEGATIVE)
        values = self._values(layout, digest, within)
        if 0 in layout.stride:
            tensor = torch.empty(layout.shape, dtype=layout.dtype, device="cpu").copy_(values)
        else:
            tensor = layout.empty().copy_(values)
        taint.facts(tensor).nonnegative = within in NOT_NEGATIVE
        return tensor

    def _values(self, layout: Layout, digest: int, within: Range) -> torch.Tensor:
        if digest in UNIFORM or not layout.is_floating:
            return torch.full((), UNIFORM.get(digest, 0), device="cpu").expand(layout.shape)
        return invention.values(layout.shape, history.mix(digest, self.salt), within)

    def _allocate(self, layout: Layout, digest: int, is_nonnegative: bool) -> torch.Tensor:
        memory = mmap.mmap(-1, layout.span * layout.dtype.itemsize, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        tensor = torch.frombuffer(memory, dtype=layout.dtype).as_strided_(layout.shape, layout.stride)
        facts = taint.facts(tensor)
        facts.hollow, facts.bits, facts.nonnegative = True, taint.INVENTED, is_nonnegative
        facts.history, facts.place = digest, history.place_of(tensor)
        tensor.untyped_storage().resize_ = functools.partial(freed_storage.resize, facts)
        self.elements += layout.span
        return tensor


def _one_for_each(digest: int, results: int) -> Iterator[int]:
    if results == 1 or digest in UNIFORM:
        return itertools.repeat(digest)
    return (history.mix(digest, index) for index in range(results))


def _asks_for_another_kind(kwargs: dict[str, Any]) -> bool:
    device, layout = kwargs.get("device"), kwargs.get("layout")
    return (device is not None and device.type != "cpu") or layout not in (None, torch.strided)


def _check_broadcast(call: Call) -> None:
    """The kernel that is left out would have refused."""
    target = call.targets[0].shape
    for shape in (tensor.shape for tensor in call.inputs):
        sizes = zip(reversed(shape), reversed(target), strict=False)
        if len(shape) > len(target) or any(size not in (1, wanted) for size, wanted in sizes):
            raise RuntimeError(f"{call.op.name} cannot broadcast shape {list(shape)} to shape {list(target)}")
