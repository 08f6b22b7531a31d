"""Sees every operator: spreads its inputs' facts to its results, and passes on hollow tensors and draws."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from ddplint.observe.draws import routes
from ddplint.observe.draws.torch_draws import TorchDraws
from ddplint.observe.draws.variation import Variation
from ddplint.observe.replay.journal import Journal
from ddplint.observe.sharding import portions
from ddplint.observe.sites import here
from ddplint.observe.untraced import untraced
from ddplint.observe.values import history, operators, taint
from ddplint.observe.values.call import Call
from ddplint.observe.values.hollow import Hollow, NeedsGpu
from ddplint.observe.values.layouts import TAKES_MASKS
from ddplint.observe.values.operator_names import named
from ddplint.observe.values.operators import Operator
from ddplint.patches.torch_private import DispatchMode, in_fake_mode, no_function_mode

MAX_SUBJECT_ELEMENTS = 1024
"""A larger comparison makes a mask, and decides no branch."""
_ORDERINGS = named("lt le gt ge")
_COMPARISONS = _ORDERINGS | named("eq ne")
_RATIOS = named("div")
_DIVISIONS = _RATIOS | named("remainder fmod floor_divide")
_SCALINGS = named("mul_ div_ _foreach_mul_ _foreach_div_")
_BLANK = named("empty empty_like empty_strided new_empty new_empty_strided zeros zeros_like new_zeros")
_READS_NUMBER = named("_local_scalar_dense")
_SELECTIONS = named("argmax argmin topk sort max min nonzero multinomial kthvalue")


class ValueMode(DispatchMode):
    def __init__(self, hollow: Hollow, variation: Variation) -> None:
        super().__init__()
        self.hollow, self.variation = hollow, variation
        self.draws = TorchDraws(variation)
        self.operations = 0
        self.journal: Journal | None = None
        self.is_updating = False
        """An optimizer is taking its step."""
        self.on_state_write: Callable[[torch.Tensor, taint.Facts], None] = lambda target, facts: None
        self.on_shard_write: Callable[[Call, torch.Tensor], None] = lambda call, target: None
        self.on_gradient_write: Callable[[torch.Tensor, taint.Facts], None] = lambda target, facts: None
        self.on_left_out: Callable[[], None] = lambda: None
        """A kernel that needs a GPU was not run."""
        self.is_in_model: Callable[[], bool] = lambda: False
        self.drawing_on: Callable[[int | None], contextlib.AbstractContextManager[Any]]
        self.drawing_on = contextlib.nullcontext
        """Entered around each use of a generator, with the device of the operator's inputs."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.journal and any(kind is not torch.Tensor for kind in types):
            self.journal.is_plain = False
        if types and any(map(taint.wraps_tensors, types)):
            return NotImplemented  # The subclass goes first, and this mode then sees what it does inside.
        with no_function_mode():
            if in_fake_mode():  # Something, such as DTensor or Dynamo, is only working out shapes.
                return func(*args, **kwargs)
            if torch.is_inference_mode_enabled():  # Autograd is what usually takes composites apart.
                with self:
                    result = func.decompose(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            op = operators.describe(func)
            self.operations += 1
            if op.namespace == "c10d":
                return _communicate(func, args, kwargs)
            if op.is_opened and not types:
                return self._open(func, args, kwargs)
            if op.is_view or op.namespace == "profiler":
                return func(*args, **kwargs)
            compute = self._compute_each if op.is_foreach else self._compute
            if op.namespace == "aten" and not types:  # Others may run the job's own Python.
                return untraced(compute, func, op, args, kwargs)
            return compute(func, op, args, kwargs)

    def _open(self, func: Any, args: Any, kwargs: Any) -> Any:
        is_meta = any(tensor.is_meta for tensor in taint.tensors_in(args))
        backend = torch.DispatchKey.Meta if is_meta else torch.DispatchKey.CPU
        with self:  # So the kernel's own copy of a hollow tensor touches no memory.
            return func.redispatch(torch.DispatchKeySet(backend), *args, **kwargs)

    def _compute_each(self, func: Any, op: Operator, args: Any, kwargs: Any) -> Any:
        """A list may mix real and hollow tensors, and one's facts must not reach the others."""
        results: list[torch.Tensor] = []
        for own_args, own_kwargs in op.by_position(args, kwargs):
            results += self._compute(func, op, own_args, own_kwargs) or ()
        return results if op.returns else None

    def _compute(self, func: Any, op: Operator, args: Any, kwargs: Any) -> Any:
        op = op.as_called(args, kwargs)
        call = Call(func, op, args, kwargs)
        device = _device_of(call.known)
        is_draw = op.is_random and self.variation.in_step
        if op.is_seeded:
            with self.drawing_on(device):
                stream = self.draws.stream(call.arguments()) if is_draw else 0
                result = self._run(call)
        else:
            result = self._run(call)

        bits = self._read(call)
        if op.reveals_values:
            self._reveal(call, bits)
        if op.key in _COMPARISONS or op.key in _DIVISIONS:
            _report_threshold(op, args)
        for target in call.targets:
            self._note_write(target)
        fresh = taint.tensors_in([result]) if op.returns_fresh else []
        if is_draw and (outputs := fresh or call.targets):
            bits |= self.draws.observe(op.key, call.arguments(), stream, outputs[0])
        routed = 0
        if op.key in routes.CHOOSING and fresh and self.variation.in_step and self.is_in_model():
            routed = routes.observe(self.variation, call.arguments(), result) if bits & taint.DATA else 0
        for output in fresh:
            facts = taint.facts(output)
            facts.device, facts.is_blank = device, op.key in _BLANK
            _spread(op, output, facts, bits if output.is_floating_point() else bits | routed)
        for target in call.targets:
            facts = taint.facts(target)
            if bits & taint.LOCAL and facts.bits & ~taint.UNWRAPPED == taint.GRADIENT:
                facts.written_at = here()
            if facts.bits & taint.PARTIAL and not self.is_updating and _scales_by_own_shards(call):
                facts.written_at = here()
            if op.overwrites and history.covers(target):
                facts.bits = 0
            _spread(op, target, facts, bits)
        if any(facts.portions for facts in call.known):
            portions.spread(call, fresh)
        self._follow_state(call, fresh)
        if self.journal:
            self.journal.note_operator(call, list(map(taint.facts, fresh)), is_draw)
        if fresh and fresh[0].dtype is torch.bool and bits & taint.DATA:
            taint.facts(fresh[0]).subject = _subject_of(call)
        return result

    def _run(self, call: Call) -> Any:
        try:
            return self.hollow.run(call)
        except NotImplementedError as error:
            has_kernel = call.func.has_kernel_for_dispatch_key
            is_for_gpu = has_kernel(torch.DispatchKey.CUDA) and not has_kernel(torch.DispatchKey.CPU)
            if not (is_for_gpu or isinstance(error, NeedsGpu)):
                raise
            if (result := self.hollow.invent(call)) is NotImplemented:
                raise
        self.on_left_out()
        return result

    def _follow_state(self, call: Call, fresh: list[torch.Tensor]) -> None:
        origins = 0
        for facts in call.read_facts:
            origins |= facts.origins
        for output in fresh if origins else ():
            taint.facts(output).origins |= origins
        for target in call.targets:
            facts = taint.facts(target)
            is_replaced = call.op.overwrites and history.covers(target)
            facts.origins = origins if is_replaced else facts.origins | origins
            if facts.copies:
                self.on_state_write(target, facts)
            elif facts.is_gradient:
                self.on_gradient_write(target, facts)
            elif facts.is_state:
                self.on_shard_write(call, target)

    def _read(self, call: Call) -> int:
        bits = 0
        for facts in call.read_facts:
            bits |= facts.bits
        return bits & ~taint.INVENTED if call.is_exact else bits

    def _note_write(self, target: torch.Tensor) -> None:
        facts = taint.facts(target)
        facts.is_blank = False
        if facts.watch is not None and not facts.watch.counts:  # It no longer holds the draw.
            facts.watch = None
        if not facts.hollow:
            facts.nonnegative = False
            history.forget_bytes(facts)

    def _reveal(self, call: Call, bits: int) -> None:
        if call.op.key in TAKES_MASKS:  # Only a mask decides the shape of the result.
            bits = 0
            for index in call.inputs[1:]:
                bits |= taint.of(index) if index.dtype is torch.bool else 0
        if bits:
            is_number = call.op.key in _READS_NUMBER
            self.variation.escape(bits, dtype=call.inputs[0].dtype if is_number else torch.bool)


def _scales_by_own_shards(call: Call) -> bool:
    factors = call.read[1:] if call.op.key in _SCALINGS else ()
    return any(factor.numel() == 1 and taint.of(factor) & taint.PARTIAL for factor in factors)


def _subject_of(call: Call) -> int | None:
    """A test for infinity has none: forcing it would leave gradients finite that really would not be."""
    if call.op.key not in _ORDERINGS:
        return next((facts.subject for facts in call.read_facts if facts.subject is not None), None)
    return history.mix(*call.digests()) if call.read[0].numel() <= MAX_SUBJECT_ELEMENTS else None


def _communicate(func: Any, args: Any, kwargs: Any) -> Any:
    result = func(*args, **kwargs)
    for tensor in taint.tensors_in(args):  # A collective's schema does not say which of them it writes.
        history.forget_bytes(taint.facts(tensor))
    return result


def _device_of(known: list[taint.Facts]) -> int | None:
    device = taint.HOST if known else None
    for facts in known:
        if facts.device is None:
            device = None
        elif facts.device != taint.HOST:
            return facts.device
    return device


def _spread(op: Operator, output: torch.Tensor, facts: taint.Facts, bits: int) -> None:
    if op.key in _SELECTIONS and bits & taint.INVENTED and not output.is_floating_point():
        bits = bits & ~taint.INVENTED | taint.DATA  # Real weights could select the same.
    facts.bits |= bits | taint.INVENTED if facts.hollow else bits


def _report_threshold(op: Operator, args: Any) -> None:
    for subject, other in (args[:2], args[1::-1]):
        watch = taint.facts(subject).watch if torch.is_tensor(subject) else None
        if watch is None or not (watch.counts or op.key in _COMPARISONS):
            continue
        if torch.is_tensor(other) and op.key in _RATIOS and watch.on_moving_threshold:
            # Such a divisor can change in every step, as Adam's bias correction does.
            watch = dataclasses.replace(watch, on_threshold=watch.on_moving_threshold)
        if not torch.is_tensor(other) or (other.numel() == 1 and not taint.of(other)):
            watch.report(float(other))
