"""Notices what the job itself does to `.grad`, by comparing before and after."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ddplint.explore.protocol import ParameterKey
from ddplint.observe.recorder import Recorder
from ddplint.observe.sharding.cargo import Cargo
from ddplint.observe.sites import Stack, here
from ddplint.observe.values import taint
from ddplint.patches.torch_private import unobserved


class Gradients:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.cargo = Cargo(recorder.parameters)
        self.written_at: dict[int, Stack] = {}
        self._defined: set[ParameterKey] = set()

    def begin_step(self) -> None:
        with unobserved():
            for tracked in self.recorder.parameters.by_tensor.values():
                tracked.tensor.grad = None
        self.written_at, self._defined = {}, set()

    def flush(self, after_backward: bool = False) -> None:
        """Record the writes since the last call. Those of a backward are the reducer's business."""
        writes: dict[tuple[str, Any], list[ParameterKey]] = defaultdict(list)
        with unobserved():
            grads = [(t, t.tensor.grad) for t in self.recorder.parameters.by_tensor.values()]
            for tracked, grad in grads:
                bits = None if grad is None else taint.of(grad)
                if value := _written(bits, tracked.key in self._defined, after_backward):
                    in_place = None if grad is None else taint.facts(grad).written_at
                    writes[value, in_place or self.written_at.get(id(tracked.tensor))].append(tracked.key)
            self._defined = {tracked.key for tracked, grad in grads if grad is not None}
            for tracked, grad in grads:
                if grad is not None:
                    taint.mark_gradient(grad)
                    if self._is_outside(tracked.key):
                        taint.add(grad, taint.UNWRAPPED)
        for (value, stack), keys in writes.items():
            self.recorder.add_event("gradient", value=value, parameters=keys, stack=stack or here())

    def update(self, step: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in for an optimizer's `step`, which reads the gradients once its closure has run."""
        closure = kwargs.get("closure", args[0] if args else None)
        if not callable(closure):
            self.consume(self.keys_in(optimizer))
            return step(optimizer, *args, **kwargs)

        def observed() -> Any:
            loss = closure()
            self.consume(self.keys_in(optimizer))
            return loss

        if args:
            return step(optimizer, observed, *args[1:], **kwargs)
        return step(optimizer, **{**kwargs, "closure": observed})

    def accept(self, parameters: list[Any]) -> None:
        """The reducer has written these gradients, which is not the job's doing."""
        self._defined.update(self.keys_of(each for each in parameters if each.grad is not None))
        for parameter in parameters:
            if parameter.grad is not None:
                taint.mark_gradient(parameter.grad)

    def keys_of(self, tensors: Iterable[Any]) -> list[ParameterKey]:
        known = self.recorder.parameters.by_tensor
        return [known[id(tensor)].key for tensor in tensors if id(tensor) in known]

    def keys_in(self, optimizer: Any) -> list[ParameterKey]:
        return self.keys_of(tensor for group in optimizer.param_groups for tensor in group["params"])

    def consume(self, keys: list[ParameterKey]) -> None:
        if self.recorder.active:
            self.flush()
            by_hand = [key for key in self._trained_by_hand() if key not in keys] if keys else []
            self.recorder.add_event("update", parameters=keys + by_hand, stack=here())

    def _trained_by_hand(self) -> list[ParameterKey]:
        """Those outside the model whose values were worked out from a gradient that no collective wrote."""
        outside = (each for each in self.recorder.parameters.by_tensor.values() if self._is_outside(each.key))
        marks = taint.UNWRAPPED | taint.AGREED
        with unobserved():
            return [each.key for each in outside if taint.of(each.tensor) & marks == taint.UNWRAPPED]

    def _is_outside(self, key: ParameterKey) -> bool:
        return bool(self.recorder.parameters.fields[key]["owner"] == "outside")


def _written(bits: int | None, was_defined: bool, after_backward: bool) -> str | None:
    if bits is None:
        return "none" if was_defined else None
    if after_backward:
        return "agreed" if bits & (taint.AGREED | taint.LOCAL | taint.GRADIENT) == taint.AGREED else None
    if bits & taint.LOCAL:
        return "local"
    return None if bits & taint.GRADIENT else "agreed"
