"""Lets both FSDPs run on made-up GPUs. They compare devices, so they are given the CPU throughout."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from typing import Any

import torch

from ddplint.patches import registry
from ddplint.patches.torch_private import unobserved
from ddplint.world.devices import devices

FSDP1 = "torch.distributed.fsdp.fully_sharded_data_parallel:FullyShardedDataParallel"
FSDP2_STATE = "torch.distributed.fsdp._fully_shard._fsdp_state:FSDPState"
_NO_GPU = "its tensors stay on the CPU"


def install() -> None:
    registry.wrap("torch.distributed.device_mesh:DeviceMesh.__init__", _make_mesh, _NO_GPU)
    registry.wrap(f"{FSDP1}.__init__", _wrap, _NO_GPU)
    registry.wrap(f"{FSDP2_STATE}.init", _shard, "it would move the module to the mesh's device")
    registry.patch("torch.cpu:Stream", _with_events, "in torch 2.6 it lacks what FSDP2 calls")
    registry.replace(
        "torch.distributed.fsdp._init_utils:_check_module_states_for_sync_module_states",
        lambda states: None,
        "it refuses tensors on the CPU",
    )
    registry.replace(
        "torch.distributed.fsdp._flat_param:FlatParamHandle.to_cpu",
        lambda handle: contextlib.nullcontext(),
        "it would make no copy, and then free the original",
    )


def _with_events(stream: type) -> type:
    for name in ("record_event", "wait_event"):
        if not hasattr(stream, name):
            setattr(stream, name, lambda *_: torch.cpu.Event())
    return stream


def _make_mesh(construct: Any, mesh: Any, /, device_type: str, *args: Any, **kwargs: Any) -> None:
    construct(mesh, devices.some_type if device_type in ("cuda", "cpu") else device_type, *args, **kwargs)


def _wrap(construct: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
    _, *named = inspect.signature(construct).bind(wrapper, *args, **kwargs).arguments.items()
    options = dict(named)
    _forget_places(options["module"])
    construct(wrapper, **options | {"device_id": torch.device("cpu")})


def _shard(initialize: Any, state: Any, modules: Any, *args: Any, **kwargs: Any) -> None:
    for module in modules:
        _forget_places(module)
    initialize(state, modules, *args, **kwargs)


def _forget_places(module: torch.nn.Module) -> None:
    with unobserved():
        devices.forget(itertools.chain(module.parameters(), module.buffers()))
