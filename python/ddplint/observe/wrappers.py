"""Watches torch's own DistributedDataParallel, which runs over the recording reducer."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ddplint.explore.protocol import Fields, WrapperKey
from ddplint.observe import ddp_options, outputs
from ddplint.observe.branches import LineTracer
from ddplint.observe.gradients import Gradients
from ddplint.observe.sites import Stack, here, packages_on_stack
from ddplint.observe.values import history, taint
from ddplint.observe.values.hollow import Hollow
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import unobserved
from ddplint.programs.program import Program
from ddplint.world import batch_norm, calls, comm_hooks
from ddplint.world.calls import Call
from ddplint.world.devices import devices
from ddplint.world.reducer import Logger, Reducer
from ddplint.world.simulated import SimulatedWorld

_DDP = "torch.nn.parallel.distributed:DistributedDataParallel"
_SEAM = "the seam: DDP's C++ half"


class Wrappers:
    program: Program

    def __init__(
        self, world: SimulatedWorld, gradients: Gradients, hollow: Hollow, tracer: LineTracer
    ) -> None:
        self.world, self.gradients, self.hollow, self.tracer = world, gradients, hollow, tracer
        self.recorder = gradients.recorder
        self.fields: dict[WrapperKey, Fields] = {}
        self.reducers: list[Reducer] = []
        self.built: list[Any] = []
        self.has_shadowed = False
        self.is_shadowing = False
        """In a `Join`, the rank has run out of data."""
        self.updates = self.lag = 0
        """In this step: how many the rank has made, and how far apart the ranks were when they last met."""
        self.on_adoption: Callable[[Any, nn.Module], None] = lambda wrapper, model: None
        self.on_wrap: Callable[[Fields], None] = lambda fields: None
        self.on_refusal: Callable[[], NoReturn]
        self.on_call: Callable[..., Any] = lambda call, wrapper, args, kwargs: call(wrapper, *args, **kwargs)
        self.substitute: Callable[[], Any] | None = None
        """Gives the result of the next forward, which is then not computed."""
        self._is_wrapping_job = False
        self._forwards: list[Fields] = []
        self._buffer_set_at: Stack | None = None

    def wrap_job(self, model: nn.Module) -> DistributedDataParallel:
        """A job may return a wrapper of its own, whose other options are kept."""
        if not isinstance(model, DistributedDataParallel):
            self._is_wrapping_job = True
            model = DistributedDataParallel(model)
            self._is_wrapping_job = False
        reducer = model.reducer
        reducer.fields["follows_setting"] = reducer.is_tolerant = True
        self.fields = {reducer.key: reducer.fields, **self.fields}
        return model

    def install(self) -> None:
        backend = self.world.backend
        signature = inspect.signature(DistributedDataParallel.__init__)

        def construct(original: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
            _, *options = signature.bind(wrapper, *args, **kwargs).arguments.items()
            self._construct(original, wrapper, dict(options))

        def make_reducer(
            parameters: Any, buckets: Any, limits: Any, process_group: Any, *_: Any, **__: Any
        ) -> Reducer:
            return Reducer(self, parameters, process_group)

        def register_hook(reducer: Reducer, state: Any, hook: Any) -> None:
            reducer.hook = comm_hooks.to_run(hook, state, self.recorder.note)

        for name, value in {
            "Reducer": make_reducer,
            "Logger": Logger,
            "_register_comm_hook": register_hook,
            "_register_builtin_comm_hook": lambda reducer, kind: None,
            "_verify_params_across_processes": self._compare_parameters,
            "_broadcast_coalesced": self._broadcast,
        }.items():
            registry.replace(f"torch.distributed:{name}", value, _SEAM)
        registry.wrap(f"{_DDP}.__init__", construct, "its options and its line are recorded")
        registry.wrap(f"{_DDP}.__setstate__", self._copy, "a copy gets a reducer of its own")
        registry.wrap(f"{_DDP}.__setattr__", self._set_attribute, "the line that turns synchronization off")
        registry.wrap(f"{_DDP}.forward", self._call, "a step's many like forwards are not all computed")
        registry.wrap(f"{_DDP}._pre_forward", self._begin_forward, "a forward begins, also for `replicate`")
        registry.wrap(f"{_DDP}._run_ddp_forward", self._run_module, "the model itself can raise")
        registry.wrap(f"{_DDP}._post_forward", self._end_forward, "the outputs are recorded under any flags")
        registry.replace(
            "torch.nn.parallel.distributed:_DDPSink.apply",
            staticmethod(lambda wrapper, *tensors: tensors),
            "the engine adds the sink, under the settings that have one",
        )
        registry.wrap(
            "torch.distributed.algorithms.join:Join._get_num_nonjoined_procs",
            self._count_unjoined,
            "each round of shadowing is a step",
        )
        nn.modules.module.register_module_buffer_registration_hook(self._note_buffer)
        batch_norm.install(lambda: backend.issuing_for("batch_norm"))

    def _note_buffer(self, *_: Any) -> None:
        if self.recorder.active:
            self._buffer_set_at = here()

    def _construct(self, original: Any, wrapper: Any, options: dict[str, Any]) -> None:
        if not dist.is_initialized():
            return original(wrapper, **options)  # It says so.
        module = torch_private.model_behind(options["module"])
        for gap in ddp_options.take_unmodelled(options):
            self.recorder.note(gap)
        fields = self._describe(module, options["module"]) | {
            "bucket_limits": ddp_options.bucket_limits(options)
        }
        if not fields["parameters"] or any(map(nn.parameter.is_lazy, module.parameters())):
            self.fields = {WrapperKey(len(self.fields), ""): fields, **self.fields}
            self.on_refusal()

        device_ids = options.pop("device_ids", None)
        options.pop("output_device", None)
        if device_ids and (gpu := devices.place_of(device_ids[0])) is not None and gpu >= 0:
            with unobserved():
                self.world.note_gpu("device_ids", gpu, taint.facts(next(module.parameters())).device)
        was_active, self.recorder.active = self.recorder.active, False  # Its broadcast is no use of theirs.
        try:
            with torch_private.compiler_left_unloaded(), self.world.backend.issuing_for("constructor"):
                original(wrapper, **options)
        finally:
            self.recorder.active = was_active
        wrapper.device_ids = device_ids and [devices.place_of(each) or 0 for each in device_ids]
        wrapper.output_device = device_ids[0] if device_ids else None

        setting = "find_unused_parameters" if wrapper.find_unused_parameters else "default"
        fields |= {
            "setting": "static_graph" if wrapper.static_graph else setting,
            "follows_setting": False,
            "python_reducer": torch_private.uses_python_reducer(wrapper),
            "built_by": [] if self._is_wrapping_job else packages_on_stack(),
        }
        self._adopt(wrapper, module, fields)
        return None

    def _describe(self, model: nn.Module, taken_from: nn.Module) -> Fields:
        with unobserved():
            taken, ignored = self.recorder.parameters.register(model, taken_from)
            tensors = {each.key: each.tensor for each in self.recorder.parameters.by_tensor.values()}
            usable = {key: tensor for key, tensor in tensors.items() if not nn.parameter.is_lazy(tensor)}
            return {
                "parameters": taken,
                "ignored": ignored,
                "shapes": [tuple(usable[key].shape) for key in taken if key in usable],
                "first_values": {
                    key: (tuple(usable[key].shape), history.digest(usable[key]))
                    for key in ignored
                    if key in usable
                },
                "stack": here(),
            }

    def _adopt(self, wrapper: Any, model: nn.Module, fields: Fields) -> None:
        reducer = wrapper.reducer
        reducer.key = WrapperKey(len(self.fields), reducer.group.id)
        reducer.fields = self.fields[reducer.key] = fields | {"group": reducer.group.id}
        reducer.is_tolerant = fields["setting"] != "default"
        vars(wrapper)["ddplint_fields"] = {"bucket_limits": fields["bucket_limits"]}
        self.reducers.append(reducer)
        self.built.append(wrapper)
        self.on_adoption(wrapper, model)
        self.on_wrap(reducer.fields)
        self.program.on_wrap(model)

    def _copy(self, original: Any, wrapper: Any, state: dict[str, Any]) -> None:
        """As for an average of the weights. It issues no collective."""
        original(wrapper, state)
        first = next(iter(self.fields.values()), {})
        setting = "find_unused_parameters" if wrapper.find_unused_parameters else "default"
        fields = self._describe(wrapper.module, wrapper.module) | {
            "bucket_limits": state.get("ddplint_fields", {}).get("bucket_limits", []),
            "setting": "static_graph" if wrapper.static_graph else setting,
        }
        fields["follows_setting"] = (
            bool(first.get("follows_setting")) and first["setting"] == fields["setting"]
        )
        self._adopt(wrapper, wrapper.module, fields)

    def _set_attribute(self, original: Any, wrapper: Any, name: str, value: Any) -> None:
        if name == "require_backward_grad_sync":
            vars(wrapper)["ddplint_unsynced_at"] = None if value else here()
        original(wrapper, name, value)

    def _compare_parameters(self, process_group: Any, parameters: Any, logger: Any = None) -> None:
        """The graph's wrapper says whether they differ, so only the meeting is recorded."""
        with unobserved():
            self.world.backend.issue(Call("all_gather", process_group, [], [])).wait()

    def _broadcast(self, process_group: Any, tensors: Any, bucket_bytes: int, root: int = 0) -> None:
        backend = self.world.backend
        if not (tensors := list(tensors)):
            return
        with (
            backend.issuing_for("constructor" if backend.purpose == "constructor" else "buffers"),
            unobserved(),
        ):
            call = Call("broadcast", process_group, tensors, tensors, calls.total_sizes(tensors), root=root)
            backend.issue(call, origin=self._buffer_set_at).wait()
            # The real one copies into them, and some releases of DDP let autograd know.
            torch.autograd.graph.increment_version([each for each in tensors if not each.is_inference()])

    def _count_unjoined(self, original: Any, join: Any) -> Any:
        if self.has_shadowed:
            self.has_shadowed = False
            self.program.after_shadowing()
        with self.world.backend.issuing_for("join"):
            return original(join)

    def _call(self, original: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (
            self.on_call(original, wrapper, args, kwargs)
            if self.recorder.active
            else original(wrapper, *args, **kwargs)
        )

    @contextlib.contextmanager
    def _inside(self, wrapper: Any) -> Iterator[None]:
        """DDP would move the inputs to `device_ids`, which hold nothing here."""
        device_ids, wrapper.reducer.is_in_forward = wrapper.device_ids, True
        vars(wrapper)["device_ids"] = None
        try:
            with self.world.backend.issuing_for("join"):  # Apart from the buffers', it issues no others.
                yield
        finally:
            vars(wrapper)["device_ids"], wrapper.reducer.is_in_forward = device_ids, False

    def _begin_forward(self, original: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self.recorder
        # It counts as not synchronized until it returns, which may be after a script's step has ended.
        event = {
            "type": "forward",
            "wrapper": wrapper.reducer.key,
            "grad_enabled": torch.is_grad_enabled(),
            "sync": False,
            "stack": here(),
        }
        with unobserved():
            inputs = [
                found.tensor
                for found in outputs.find((args, kwargs))
                if not isinstance(found.tensor, nn.Parameter)
            ]
            devices.forget(inputs if wrapper.device_ids else ())
            for tensor in inputs if recorder.active else ():
                if not taint.is_fixed(tensor):
                    taint.add(tensor, taint.DATA | taint.LOCAL)
        unrecorded = [event] if recorder.active else []
        if recorder.active:
            self.gradients.flush()
        # The event stands where the reducer rebuilds its buckets, among the forward's collectives.
        wrapper.reducer.on_rebuild = lambda: recorder.events.append(unrecorded.pop()) if unrecorded else None
        versions = torch_private.buffer_versions(wrapper)
        with self._inside(wrapper):
            result = original(wrapper, *args, **kwargs)
        recorder.buffer_overwrites += versions != torch_private.buffer_versions(wrapper)
        recorder.events += unrecorded
        self.tracer.forget_return()
        self._forwards.append(event)
        self._set_depth()
        return result

    def _set_depth(self) -> None:
        self.recorder.forward_depth = self.program.forward_depth = len(self._forwards)

    def _run_module(self, original: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        depth, substitute, self.substitute = len(self._forwards), self.substitute, None
        try:
            return substitute() if substitute else original(wrapper, *args, **kwargs)
        except BaseException:
            del self._forwards[max(depth - 1, 0) :]
            self._set_depth()
            raise

    def _end_forward(self, original: Any, wrapper: Any, output: Any) -> Any:
        recorder = self.recorder
        event: Fields = self._forwards.pop() if self._forwards else {"stack": here()}
        self._set_depth()
        armings, returned = wrapper.reducer.armings, self.tracer.last_return
        with self._inside(wrapper):
            output = original(wrapper, output)
        event["sync"] = wrapper.reducer.armings > armings or (
            not torch.is_grad_enabled() and wrapper.require_backward_grad_sync
        )
        event["unsynced_at"] = vars(wrapper).get("ddplint_unsynced_at")
        event["returned_at"] = Stack((returned, *event["stack"].frames)) if returned else event["stack"]
        event["compiled_at"], recorder.compiled_at = recorder.compiled_at, None
        if torch.is_grad_enabled() and recorder.active:
            with unobserved():
                output = outputs.mark(output)
                found = ((recorder.node_of(tensor), fields) for tensor, fields in outputs.describe(output))
                event["outputs"] = [{**fields, "node": node} for node, fields in found if node]
        return output
