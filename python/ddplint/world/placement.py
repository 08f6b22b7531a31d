"""Lets a job that was written for one kind of device run on the other."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from ddplint.observe import taint
from ddplint.observe.function_mode import on_cpu
from ddplint.patches import torch_private

_MOVES_ITSELF = {
    "to",
    "copy_",
    "type_as",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "_pack_padded_sequence",
}


class CpuForCuda(TorchFunctionMode):
    """Maps CUDA devices to the CPU."""

    def __init__(self) -> None:
        super().__init__()
        torch_private.allow_sync_batch_norm_on_cpu(DistributedDataParallel)
        nn.SyncBatchNorm.forward = _sync_batch_norm

    def place(self, options: dict[str, Any]) -> None:
        options.update(device_ids=None, output_device=None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.cuda or func is Tensor.pin_memory:
            return args[0]
        if "device" in kwargs:
            kwargs = {**kwargs, "device": on_cpu(kwargs["device"])}
        if getattr(func, "__name__", "") in ("to", "_parse_to"):
            args = tuple(map(on_cpu, args))
        return func(*args, **kwargs)


def _sync_batch_norm(layer: Any, x: Tensor) -> Tensor:
    """The real layer refuses the CPU. This one makes the same collectives, but keeps local statistics."""
    result = torch_private.batch_norm_forward(layer, x)
    if layer.training:
        group, features = layer.process_group, layer.num_features
        gathered = [torch.zeros(2 * features + 1) for _ in range(dist.get_world_size(group))]
        dist.all_gather(gathered, torch.zeros(2 * features + 1), group)
        if x.requires_grad and result.requires_grad:
            result.register_hook(lambda _: dist.all_reduce(torch.zeros(2 * features), group=group))
    return result


class FollowModel(TorchFunctionMode):
    """Moves a model that was left on the CPU, and then each CPU tensor that meets one of the device's.

    Batches are thus drawn on the CPU, with the numbers that capture saw. A job that places its own
    model is left alone.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.moved = device, False

    def place(self, options: dict[str, Any]) -> None:
        if all(parameter.is_cpu for parameter in options["module"].parameters()):
            options["module"].to(self.device)
            options["device_ids"], self.moved = [self.device], True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if not self.moved or name in _MOVES_ITSELF:
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            return func(args[0].cpu(), *args[1:], **kwargs)
        tensors = taint.tensors_in((*args, *kwargs.values()))
        if len({tensor.device for tensor in tensors}) > 1:
            device = _written(func, name, tensors, kwargs) or self.device
            args, kwargs = torch_private.tree_map(
                lambda value: value.to(device) if isinstance(value, Tensor) else value, (args, kwargs)
            )
        return func(*args, **kwargs)


def _written(func: Any, name: str, tensors: list[Tensor], kwargs: dict[str, Any]) -> torch.device | None:
    """The device of the tensor that a call writes to, which a copy must not stand in for."""
    if outputs := taint.tensors_in([kwargs.get("out")]):
        return outputs[0].device
    in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    is_collective = getattr(func, "__module__", None) == dist.all_reduce.__module__
    return tensors[0].device if in_place or is_collective else None
