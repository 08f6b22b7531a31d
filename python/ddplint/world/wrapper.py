"""Turns DistributedDataParallel into a wrapper with the same surface that only records."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

from ddplint.explore.protocol import Fields
from ddplint.job_error import JobError
from ddplint.observe import outputs, taint
from ddplint.observe.branches import LineTracer
from ddplint.observe.gradients import Gradients
from ddplint.observe.sites import Stack, here
from ddplint.patches import torch_private
from ddplint.patches.torch_private import unobserved
from ddplint.world import buffers, ddp_features

_NOT_COPIED = ("process_group", "reducer", "unsynced_at")


class _Reducer:
    """Stands in for `wrapper.reducer`, which Lightning and accelerate call themselves."""

    def __init__(self, call: Callable[..., None]) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__") or name == "_call":
            raise AttributeError(name)
        return functools.partial(self._call, name)


class Wrappers:
    def __init__(self, gradients: Gradients, tracer: LineTracer) -> None:
        self.gradients, self.recorder, self.tracer = gradients, gradients.recorder, tracer
        self.fields: list[Fields] = [{}]  # The first is kept for the wrapper of the job's model.
        self.on_wrap: Callable[[Any], None] = lambda wrapper: None
        self.on_call: Callable[[Any, Any, Any], Any] = self.forward
        self.on_prepare: Callable[[Any], None] = lambda wrapper: None
        self._wrapping_model = False
        self._buffer_set_at: Stack | None = None

    def wrap_model(self, model: nn.Module) -> DistributedDataParallel:
        if isinstance(model, DistributedDataParallel):
            return self._adopt(model)
        self._wrapping_model = True
        try:
            return DistributedDataParallel(model)
        finally:
            self._wrapping_model = False

    def _adopt(self, wrapper: Any) -> DistributedDataParallel:
        """The job returned a wrapper of its own, whose other options are kept."""
        self.fields[0] = {**self.fields[wrapper.position], "follows_setting": True}
        self.fields[wrapper.position] = {**self.fields[wrapper.position], "stack": None}
        wrapper.position = 0
        return wrapper

    def install(self) -> None:
        signature = inspect.signature(DistributedDataParallel.__init__)

        def construct(wrapper: Any, *args: Any, **kwargs: Any) -> None:
            self._construct(wrapper, signature.bind(wrapper, *args, **kwargs).arguments)

        def set_sync(wrapper: Any, value: bool) -> None:
            vars(wrapper).update(sync=value, unsynced_at=None if value else here())

        def set_static(wrapper: Any) -> None:
            wrapper.static_graph = True
            self.fields[wrapper.position]["setting"] = "static_graph"

        cls = DistributedDataParallel
        cls.__init__ = construct
        cls.__getstate__ = lambda wrapper: {k: v for k, v in vars(wrapper).items() if k not in _NOT_COPIED}
        cls.__setstate__ = lambda wrapper, state: self._copy(wrapper, state)
        cls.forward = lambda wrapper, /, *args, **kwargs: self.on_call(wrapper, args, kwargs)
        cls.require_backward_grad_sync = property(lambda wrapper: wrapper.sync, set_sync)
        ddp_features.install(cls, self.recorder)
        torch_private.on_static_graph_request(cls, set_static)
        self._install_join()
        nn.modules.module.register_module_buffer_registration_hook(self._note_buffer)
        nn.SyncBatchNorm.forward = lambda layer, x: self._sync_batch_norm(layer, x)

    def _note_buffer(self, *_: Any) -> None:
        if self.recorder.active:
            self._buffer_set_at = here()

    def _construct(self, wrapper: Any, options: dict[str, Any]) -> None:
        nn.Module.__init__(wrapper)
        module = wrapper.module = options["module"]
        given = (options.get(name) for name in ("forward_sync_buffers", "broadcast_buffers"))
        broadcast = next((value for value in given if value is not None), True)
        flags = {name: bool(options.get(name)) for name in ("static_graph", "find_unused_parameters")}
        fields = {
            **self._register(module),
            "follows_setting": self._wrapping_model,
            "setting": next((name for name, value in flags.items() if value), "default"),
            "broadcast_buffers": broadcast,
        }
        mesh = options.get("device_mesh")
        group = options.get("process_group") or (dist.group.WORLD if mesh is None else mesh.get_group(0))
        wrapper.position = 0 if self._wrapping_model else len(self.fields)
        self.fields[wrapper.position : wrapper.position + 1] = [fields]
        vars(wrapper).update(
            flags,
            sync=True,
            unsynced_at=None,
            broadcast_buffers=broadcast,
            forward_sync_buffers=broadcast,
            require_forward_param_sync=True,
            process_group=group,
            reducer=_Reducer(functools.partial(self._call_reducer, wrapper)),
            device=torch.device("cpu"),
            device_type="cpu",
            device_ids=options.get("device_ids"),
            is_multi_device_module=False,
            gradient_as_bucket_view=bool(options.get("gradient_as_bucket_view")),
            parameters_to_ignore=set(getattr(module, torch_private.IGNORE_LIST, ())),
            logger=None,
            output_device=options.get("output_device"),
            dim=options.get("dim", 0),
        )
        ddp_features.check_options(options, self.recorder)
        # The wrap that ddplint itself makes has no line to show, and every rank comes to it.
        if not self._wrapping_model and options.get("init_sync", True) and _holds_both_ranks(group):
            self.recorder.add_event(
                "collective", operation="DDP's constructor", group=group.group_name, payload="", stack=here()
            )
        self.on_wrap(wrapper)

    def _register(self, module: nn.Module) -> Fields:
        with unobserved():
            taken, ignored = self.recorder.parameters.register(module)
            trainable = (p for p in module.parameters() if p.requires_grad and not nn.parameter.is_lazy(p))
            shapes = [tuple(parameter.shape) for parameter in trainable]
        return {"parameters": taken, "ignored": ignored, "shapes": shapes, "stack": here()}

    def _copy(self, wrapper: Any, state: dict[str, Any]) -> None:
        """A copy, as for an EMA, gets a reducer of its own and issues no collective."""
        nn.Module.__setstate__(wrapper, state)
        if "position" not in state:
            raise JobError(
                "a pickled DistributedDataParallel cannot be loaded; save its module or state dict"
            )
        fields = {**self.fields[wrapper.position], **self._register(wrapper.module)}
        vars(wrapper).update(
            position=len(self.fields),
            unsynced_at=None,
            process_group=dist.group.WORLD,
            reducer=_Reducer(functools.partial(self._call_reducer, wrapper)),
        )
        self.fields.append(fields)

    def _call_reducer(self, wrapper: Any, name: str, tensors: Any = (), *_: Any) -> None:
        part = torch_private.REDUCER_METHODS.get(name)
        if part is None or (part == "delay_all_reduce" and not wrapper.static_graph):
            self.recorder.give_up(f"calling DDP's `reducer.{name}` is not modelled")
        elif self.recorder.active:
            self.gradients.flush()
            with unobserved():
                found = [{"node": node} for node in self.recorder.nodes_of(tensors)]
            self.recorder.add_event(
                "forward", part=part, wrapper=wrapper.position, outputs=found, stack=here()
            )
            if part == "prepare_for_backward":
                self.on_prepare(wrapper)

    def forward(self, wrapper: Any, args: Any, kwargs: Any, module: Any = None) -> Any:
        recorder, module = self.recorder, wrapper.module if module is None else module
        if not recorder.active:
            return module(*args, **kwargs)
        self.gradients.flush()
        with unobserved():
            for found in outputs.find((args, kwargs)):
                if not isinstance(found.tensor, nn.Parameter) and not taint.is_fixed(found.tensor):
                    taint.add(found.tensor, taint.DATA | taint.LOCAL)
            sent = buffers.sizes(wrapper.module) if wrapper.broadcast_buffers else ""
            if sent and buffers.overwrite(wrapper.module, wrapper.position, recorder.events):
                recorder.buffers_overwritten = True
        stack = here()
        event = recorder.add_event(
            "forward",
            wrapper=wrapper.position,
            grad_enabled=torch.is_grad_enabled(),
            sync=False,  # Until it returns, which may be after a script's step has ended.
            buffers=sent,
            stack=stack,
        )
        event["buffer_set_at"] = self._buffer_set_at
        self.tracer.forget_return()
        recorder.forward_depth += 1
        try:
            output = module(*args, **kwargs)
        finally:
            recorder.forward_depth -= 1
            event.update(sync=bool(wrapper.sync), unsynced_at=wrapper.unsynced_at)
        returned = self.tracer.last_return
        event["returned_at"] = Stack((returned, *stack.frames)) if returned else stack
        if torch.is_grad_enabled():
            with unobserved():
                output = outputs.mark(output)
                found_outputs = ((recorder.node_of(t), fields) for t, fields in outputs.describe(output))
                event["outputs"] = [{**fields, "node": node} for node, fields in found_outputs if node]
        return output

    def _install_join(self) -> None:
        def construct(
            join: Any, joinables: Any, enable: bool = True, throw_on_early_termination: bool = False, **_: Any
        ) -> None:
            join.enabled = enable
            if enable and throw_on_early_termination:
                self.recorder.give_up("Join's option `throw_on_early_termination` is not modelled")

        def edge(join: Any, enter: bool) -> None:
            if join.enabled:
                self.recorder.add_event("join", enter=enter, stack=here())

        Join.__init__ = construct
        Join.__enter__ = lambda join: edge(join, True)
        Join.__exit__ = lambda join, *error: edge(join, False)

    def _sync_batch_norm(self, layer: Any, x: torch.Tensor) -> torch.Tensor:
        """The real layer refuses the CPU. This one issues the same collectives."""
        result = torch_private.batch_norm_forward(layer, x)
        if layer.training and self.recorder.active:
            stack, group = here(), (layer.process_group or dist.group.WORLD).group_name

            def issue(operation: str, count: int) -> None:
                payload = f"{count} x float32, for SyncBatchNorm"
                self.recorder.add_event(
                    "collective", operation=operation, group=group, payload=payload, stack=stack
                )

            issue("all_gather", 2 * layer.num_features + 1)
            if x.requires_grad and result.requires_grad:
                result.register_hook(lambda _: issue("all_reduce", 2 * layer.num_features))
        return result


def _holds_both_ranks(group: Any) -> bool:
    return isinstance(group, dist.ProcessGroup) and {0, 1} <= set(dist.get_process_group_ranks(group))
