"""Takes the step of one of torch's own optimizers, whose many operators would show nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ddplint.observe.state.replicas import Replicas
from ddplint.observe.state.updates import digest_of, settings_of, tensors_of
from ddplint.observe.untraced import untraced
from ddplint.observe.values import history, taint
from ddplint.observe.values.hollow import Hollow, is_hollow
from ddplint.patches.torch_private import unobserved

MADE_UP_MOMENT = 1e-3


class StockSteps:
    def __init__(self, replicas: Replicas, hollow: Hollow) -> None:
        self.replicas, self.hollow = replicas, hollow

    def run(self, step: Callable[..., Any], optimizer: Any, closure: Any = None, *, is_first: bool) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        untraced(self._update, functools.partial(step, optimizer), optimizer, is_first)
        return loss

    def _update(self, step: Callable[[], Any], optimizer: Any, is_first: bool) -> None:
        with unobserved():
            tensors = tensors_of(optimizer)
            # All ranks must agree, so a hollow tensor that only one has does not count.
            is_large = self.replicas.has_hollow_weights() or any(map(is_hollow, tensors))
            if is_large and not is_first:  # It has its state, and nothing to compute.
                return self._advance(optimizer)
            are_ordinary = all(map(_is_ordinary, tensors))
            has_hollow_gradients = any(is_hollow(each.grad) for each in tensors if each.grad is not None)
            if are_ordinary and not (is_large or has_hollow_gradients):
                step()
                return _note_unseen_step(optimizer, tensors)
        if are_ordinary and is_large and not optimizer.state:
            return self._begin(step, optimizer)
        step()
        return None

    def _begin(self, step: Callable[[], Any], optimizer: Any) -> None:
        """One weight of each kind takes the real step, and the others get a state like its own."""
        with unobserved():
            samples: dict[Any, torch.Tensor] = {}
            others = []
            for number, group in enumerate(optimizer.param_groups):
                for weight in (each for each in group["params"] if each.grad is not None):
                    kind = number, weight.dim(), weight.dtype, weight.grad.layout
                    if weight.dim() and (sample := samples.setdefault(kind, weight)) is not weight:
                        others.append((weight, weight.grad, sample))
                        weight.grad = None
        step()
        with unobserved():
            for weight, gradient, sample in others:
                weight.grad = gradient
                if state := optimizer.state.get(sample):
                    optimizer.state[weight] = {
                        name: self._like(value, sample, weight) for name, value in state.items()
                    }
            self._advance(optimizer)

    def _like(self, value: Any, sample: torch.Tensor, weight: torch.Tensor) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value.dim() != weight.dim():
            return value.clone()
        # A factored moment has one row or one column.
        sizes = zip(value.shape, sample.shape, strict=True)
        part = weight[tuple(slice(None if size == whole else 1) for size, whole in sizes)]
        return self.hollow.filled(part.detach(), MADE_UP_MOMENT)

    def _advance(self, optimizer: Any) -> None:
        """Each weight changes in a way that follows from what the step reads."""
        for group in optimizer.param_groups:
            settings = settings_of(optimizer, group)
            for tensor in group["params"] if group.get("lr", 1) else ():
                if tensor.grad is not None:
                    moments = digest_of(optimizer.state.get(tensor))
                    self.hollow.change(tensor, history.mix(settings, moments, digest_of(tensor.grad)))


def _is_ordinary(weight: torch.Tensor) -> bool:
    both = (weight,) if weight.grad is None else (weight, weight.grad)
    return all(type(each) in (torch.Tensor, nn.Parameter) for each in both)


def _note_unseen_step(optimizer: Any, tensors: list[torch.Tensor]) -> None:
    for weight in (each for each in tensors if each.grad is not None):
        gradient, own = taint.facts(weight.grad), taint.facts(weight)
        history.forget_bytes(gradient)
        for tensor in (weight, *taint.tensors_in(optimizer.state.get(weight, {}).values())):
            facts = taint.facts(tensor)
            history.forget_bytes(facts)
            facts.is_blank = facts.nonnegative = False
            if tensor.shape == weight.shape:
                facts.bits, facts.device = facts.bits | gradient.bits, own.device
                facts.origins |= gradient.origins
