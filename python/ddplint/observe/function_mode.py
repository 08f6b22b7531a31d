"""Sees every torch call that Python makes: parameter reads, cuts, and values that reach Python."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ddplint.observe.autograd_runs import AutogradRuns
from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import Stack, here, is_user_code
from ddplint.observe.untraced import untraced
from ddplint.observe.values import taint
from ddplint.observe.values.hollow import is_hollow, readable
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import unobserved
from ddplint.programs.watched import Watch, watched
from ddplint.world.devices import concerns, devices, name_of

_READS_ALL_VALUES = {"tolist", "numpy", "__array__"}
_READS_VALUES = _READS_ALL_VALUES | {"item", "__float__", "__int__", "__index__", "__bool__"}
_LENDS_METADATA = {"type_as", "expand_as", "view_as", "reshape_as", "to"}
_PRODUCTS = {"mul", "__mul__", "__rmul__"}
_NOT_USES = {"_grad", "_base", "device", "__deepcopy__"}
_ONLY_DESCRIBE = frozenset({
    *(getattr(Tensor, name).__get__ for name in (
        "shape", "dtype", "ndim", "layout", "grad", "grad_fn", "requires_grad", "is_leaf", "is_sparse"
    )),
    Tensor.size, Tensor.dim, Tensor.numel, Tensor.stride, Tensor.is_contiguous, Tensor.is_floating_point,
    Tensor.is_complex, Tensor.element_size, torch.is_floating_point, torch.is_complex,
})  # fmt: skip
"""Libraries ask these of every parameter in every step, and nothing follows from the answer."""
Handler = Callable[[Any, Any, Any], Any]


class CallMode(TorchFunctionMode):
    def __init__(self, runs: AutogradRuns, variation: Variation, fail_unseen: Callable[[str], None]) -> None:
        super().__init__()
        self.fail_unseen = fail_unseen
        self.runs, self.recorder, self.variation = runs, runs.recorder, variation
        self.grad_disabled_at: Stack | None = None
        self.on_new_storage: Callable[[Tensor, taint.Facts], None] = lambda tensor, before: None
        self.on_use: Callable[[str, Any, Any, Any], None] = lambda name, args, kwargs, result: None
        self._handlers: dict[Any, Handler] = {
            Tensor.requires_grad_: self._set_requires_grad,
            Tensor.requires_grad.__set__: self._set_requires_grad,
            Tensor.data.__set__: self._set_data,
            Tensor.grad.__set__: self._set_grad,
            Tensor.detach_: self._detach_in_place,
            Tensor.register_hook: self._add_hook,
            Tensor.register_post_accumulate_grad_hook: self._add_hook,
            Tensor.retain_grad: self._add_hook,
            Tensor.backward: self._backward,
            torch.autograd.backward: self._backward,
            torch_private.set_grad_enabled: self._set_grad_enabled,
        }

        def enter_inference(enter: Any, mode: Any) -> None:
            self.grad_disabled_at = here()
            enter(mode)

        registry.wrap("torch:inference_mode.__enter__", enter_inference, "the line that turns gradients off")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _ONLY_DESCRIBE:
            return func(*args, **kwargs)
        if handler := self._handlers.get(func):
            if func is not torch_private.set_grad_enabled:
                self.recorder.spoil_journal()
            return handler(func, args, kwargs)
        name = name_of(func)
        if name in _READS_ALL_VALUES and is_hollow(args[0]) and args[0].numel():
            result = func(readable(args[0]), *args[1:], **kwargs)
        elif concerns(name, kwargs):
            result = devices.call(func, name, args, kwargs)
        else:
            result = func(*args, **kwargs)
        if kwargs.get("requires_grad") and isinstance(result, Tensor):
            taint.facts(result).made_at = here()
        if self.recorder.active and name not in _NOT_USES:
            untraced(self._note_use, name, args, kwargs, result)
            if name in _READS_VALUES:
                self.recorder.spoil_journal()
                return self._read_values(name, args[0], result)
        return result

    def _note_use(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        self.on_use(name, args, kwargs, result)
        outputs = taint.tensors_in([args[0] if name == "__setitem__" else result])
        if not outputs and name not in _READS_VALUES:
            return  # Only a shape, a dtype or the like was asked for.
        live = [tensor for tensor in taint.tensors_in((*args, *kwargs.values())) if tensor.requires_grad]
        if not live or torch_private.in_functorch_transform():
            return
        recorder, enabled = self.recorder, torch.is_grad_enabled()
        if name == "data" and not recorder.forward_depth and args[0].grad_fn is None:
            return  # An optimizer or an average that keeps its own copy of the weights.
        for tensor in live:
            # Asking for the `grad_fn` of a view that was written under no_grad raises.
            if (enabled or recorder.forward_depth or self.runs.function) and tensor.grad_fn is None:
                recorder.read(tensor, is_live=enabled or self.runs.function is not None)
        if self.runs.function and not enabled:
            self.runs.function.used.update(dict.fromkeys(recorder.nodes_of(live)))
        elif not enabled:
            # Outside forward these are optimizers, averages and logging, which cut nothing that was wanted.
            if recorder.forward_depth:
                recorder.cut("no_grad", name, recorder.nodes_of(live), here(), self.grad_disabled_at)
        elif not any(output.requires_grad for output in outputs):
            recorder.cut("operation", name, recorder.nodes_of(live), here())
        elif name in _LENDS_METADATA:
            recorder.cut("operation", name, recorder.nodes_of(t for t in live if t is not args[0]), here())
        elif name in _PRODUCTS and any(type(factor) in (int, float) and factor == 0 for factor in args):
            recorder.zeroing += recorder.nodes_of(outputs)

    def _read_values(self, name: str, tensor: Tensor, result: Any) -> Any:
        bits, variation = taint.of(tensor), self.variation
        if name == "__bool__":
            return variation.truth(bits, result, taint.facts(tensor).subject)
        if name in _READS_ALL_VALUES:
            variation.escape(bits, tensor.numel(), tensor.dtype)
        watch = taint.facts(tensor).watch
        if bits & taint.INVENTED:
            watch = dataclasses.replace(watch or Watch(), on_outcome=variation.compare_invented)
        if name == "item" and isinstance(result, bool):
            return variation.truth(bits, result, taint.facts(tensor).subject)
        may_be_loss = bits & taint.DATA and (tensor.requires_grad or variation.awaits_update)
        if name == "item" and isinstance(result, float) and may_be_loss and is_user_code(here(1).site.file):
            watch = dataclasses.replace(watch or Watch(), overrule=variation.test_number)
        if watch and name == "tolist" and tensor.dim() == 1:
            return [watched(value, watch) for value in result]
        return watched(result, watch) if watch and name == "item" else result

    def _backward(self, func: Any, args: Any, kwargs: Any) -> Any:
        runs = self.runs.count
        result = func(*args, **kwargs)
        if self.runs.count == runs:
            self.fail_unseen("a backward")
        return result

    def _set_requires_grad(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensor, before = args[0], args[0].requires_grad
        result = func(*args, **kwargs)
        if tensor.requires_grad != before and isinstance(tensor, torch.nn.Parameter):
            # Looking for each weight of a copy that is being frozen would search the whole model each time.
            if before and not (self.recorder.active and id(tensor) in self.recorder.parameters.by_tensor):
                self.recorder.parameters.frozen_at[id(tensor)] = tensor, here()
            elif not self.recorder.active:
                self.recorder.parameters.frozen_at.pop(id(tensor), None)
            elif tracked := self.recorder.parameters.find(tensor):
                self.recorder.add_change("freeze" if before else "thaw", [tracked.key])
        return result

    def _set_data(self, func: Any, args: Any, kwargs: Any) -> Any:
        parameters = self.recorder.parameters
        tracked = parameters.by_tensor.get(id(args[0]))
        # torch makes a new accumulator if the dtype or the device changes.
        with unobserved():  # A lazy parameter refuses to show its storage.
            before = taint.facts(args[0])
        places = before.device, taint.facts(args[1]).device
        is_moved_only = args[0].dtype == args[1].dtype and None not in places and places[0] != places[1]
        is_cast = is_moved_only or args[0].dtype != args[1].dtype
        func(*args, **kwargs)
        with unobserved():
            self.on_new_storage(args[0], before)
        if tracked and is_cast and not parameters.is_shard(args[0]):
            renewed = parameters.renew(tracked)
            if is_moved_only and tracked.node is not None:  # A made-up GPU leaves torch's own in place.
                renewed.node, parameters.by_node[tracked.node] = tracked.node, renewed
            self.recorder.add_change("cast", [tracked.key, renewed.key])

    def _set_grad(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self.recorder.active:
            self.runs.gradients.written_at[id(args[0])] = here()
            self.runs.gradients.cargo.label(args[1], args[0])
        return func(*args, **kwargs)

    def _detach_in_place(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self.recorder.active:
            with unobserved():
                self.recorder.cut("operation", "detach_", self.recorder.nodes_of(args[:1]), here())
        return func(*args, **kwargs)

    def _add_hook(self, func: Any, args: Any, kwargs: Any) -> Any:
        self.runs.plain.forget()
        return func(*args, **kwargs)

    def _set_grad_enabled(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self.recorder.active and torch.is_grad_enabled() and not args[0]:
            self.grad_disabled_at = here()
        return func(*args, **kwargs)
