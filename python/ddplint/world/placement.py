"""Lets a job that was written for one kind of device run on the other."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ddplint.observe.values import taint
from ddplint.patches import torch_private
from ddplint.world import batch_norm
from ddplint.world.devices import concerns, devices, name_of

_MOVES_ITSELF = {
    "to",
    "copy_",
    "type_as",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "_pack_padded_sequence",
}


class CpuForCuda(TorchFunctionMode):
    """Runs on the CPU what was meant for the made-up GPUs."""

    def __init__(self) -> None:
        super().__init__()
        batch_norm.install()

    def place(self, options: dict[str, Any]) -> None:
        options.update(device_ids=None, output_device=None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        return devices.call(func, name, args, kwargs) if concerns(name, kwargs) else func(*args, **kwargs)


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
