"""Models of timm and torchvision, with random images."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import nn

from ddplint.job_error import JobError
from ddplint.programs.library.request import Request, unknown

_SIDE = 224


def build_timm(request: Request) -> tuple[nn.Module, Any]:
    import timm

    _refuse_task(request)
    if not timm.is_model(request.name):
        raise unknown("a timm model", request.name, timm.list_models())
    model = timm.create_model(request.name, pretrained=False, **request.overrides)
    if request.gradient_checkpointing:
        model.set_grad_checkpointing(True)
    channels, *size = model.pretrained_cfg["input_size"]
    side = request.overrides.get("img_size")
    size = [side, side] if isinstance(side, int) else side or size
    return model, torch.randn(request.batch_size, request.overrides.get("in_chans", channels), *size)


def build_torchvision(request: Request) -> tuple[nn.Module, Any]:
    from torchvision import models

    _refuse_task(request)
    if request.gradient_checkpointing:
        raise JobError("torchvision's models have no switch for gradient checkpointing")
    name = request.name.lower()
    if name not in models.list_models():
        raise unknown("a torchvision model", name, models.list_models())
    builder = models.get_model_builder(name)
    no_weights = dict.fromkeys(inspect.signature(builder).parameters.keys() & {"weights", "weights_backbone"})
    model, count = builder(**no_weights, **request.overrides), request.batch_size
    family = builder.__module__.split(".")[2]
    if family == "detection":
        return model, lambda wrapper: sum(wrapper(*_images_with_objects(count)).values())
    if family == "video":
        frames = getattr(getattr(model, "pos_encoding", None), "temporal_size", 8) * 2
        return model, torch.randn(count, 3, frames, _SIDE, _SIDE)
    preprocessing = getattr(next(iter(models.get_model_weights(name))).transforms, "keywords", {})
    side = getattr(model, "image_size", preprocessing.get("crop_size", _SIDE))
    images = torch.randn(count, 3, side, side)
    return model, (images, images) if family == "optical_flow" else images


def _refuse_task(request: Request) -> None:
    if request.task:
        raise JobError("--task picks the head of an hf: model; this library's names include theirs")


def _images_with_objects(count: int) -> tuple[list[torch.Tensor], list[dict[str, torch.Tensor]]]:
    side = 128
    target = {
        "boxes": torch.tensor([[16.0, 16.0, 96.0, 96.0]]),
        "labels": torch.ones(1, dtype=torch.long),
        "masks": torch.ones(1, side, side, dtype=torch.uint8),
        "keypoints": torch.tensor([48.0, 48.0, 1.0]).repeat(1, 17, 1),
    }
    return [torch.rand(3, side, side) for _ in range(count)], [dict(target) for _ in range(count)]
