"""The ways in which models take images and videos."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ddplint.programs.library.hugging_face.configuration import first_value, parts_about
from ddplint.programs.library.hugging_face.subject import Batch, Maker, Subject, noise_like

IMAGE_NAMES = (
    "pixel_values", "pixel_values_images", "image_pixel_values", "flattened_patches", "image_patches",
    "image",
)  # fmt: skip
VIDEO_NAME = "pixel_values_videos"
_SIDE, _FRAMES, _PATCHES_ACROSS = 224, 8, 8
_LARGER_SIDES = (2 * _SIDE, 5 * _SIDE)
"""For a tower that takes any size, before a projector that takes only some grids of patches."""
_LAYOUTS = {
    "aspect_ratio_ids", "flattened_patches", "high_res_pixel_values", "image_grid_thw", "image_patches",
    "image_position_ids", "image_sizes", "num_local_patches", "spatial_shapes", "target_sizes",
    "codebook_pixel_values",
}  # fmt: skip
"""A forward that names one of these may want its images cut up, as only its image processor knows how."""
_PROCESSOR_SETTINGS = {
    "patch_size": ("patch_size",),
    "temporal_patch_size": ("temporal_patch_size",),
    "merge_size": ("spatial_merge_size", "merge_size"),
    "image_grid_pinpoints": ("image_grid_pinpoints",),
    "max_image_tiles": ("max_num_tiles",),
}


def image_candidates(subject: Subject, name: str) -> list[Callable[[], Maker]]:
    """The likeliest first."""
    frames = first_value(_vision(subject), "num_frames")
    axes = [[frames], []] if frames else [[], [1]]  # Some take several images for each sample.
    plain = [functools.partial(_plain, subject, name, axis) for axis in axes]
    processed = [functools.partial(_processed, subject, name, resize) for resize in (True, False)]
    cut_up = [*processed, functools.partial(_patches, subject, name)]
    larger = [functools.partial(_plain, subject, name, axis, side) for side in _LARGER_SIDES for axis in axes]
    return [*plain, *cut_up, *larger] if is_plain(subject) else [*cut_up, *plain, *larger]


def video_candidates(subject: Subject, name: str) -> list[Callable[[], Maker]]:
    frames = first_value(_vision(subject), "num_frames", "frames_per_clip", default=_FRAMES)
    return [functools.partial(_plain, subject, name, [frames])]


def is_plain(subject: Subject) -> bool:
    return _LAYOUTS.isdisjoint(subject.accepted)


def _vision(subject: Subject) -> list[Any]:
    return parts_about(subject.config, "vision", "visual", "image", "video", "backbone", "encoder")


def _sides(subject: Subject) -> list[int]:
    size = first_value(_vision(subject), "image_size", "img_size", "crop_size", "input_size")
    size = size or first_value(
        subject.model.modules(), "img_size", default=_SIDE
    )  # As timm's towers have it.
    return [size, size] if isinstance(size, int) else list(size)[-2:]


def _plain(subject: Subject, name: str, axes: list[int], side: int | None = None) -> Maker:
    sides = [side, side] if side else _sides(subject)
    shape = (subject.count, *axes, first_value(_vision(subject), "num_channels", default=3), *sides)
    return lambda: {name: torch.randn(shape)}


def _patches(subject: Subject, name: str) -> Maker:
    """Flat patches, for a model that has no image processor of its own."""
    configs = _vision(subject)
    width = (
        3 * first_value(configs, "patch_size") ** 2 * first_value(configs, "temporal_patch_size", default=1)
    )
    side = _PATCHES_ACROSS
    if "image_grid_thw" not in subject.accepted:
        return lambda: {name: torch.randn(subject.count, side * side, width)}
    grid = torch.tensor([1, side, side]).repeat(subject.count, 1)
    return lambda: {name: torch.randn(subject.count * side * side, width), "image_grid_thw": grid}


def _processed(subject: Subject, name: str, resize: bool) -> Maker:
    """From the library's image processor, whose defaults may be those of another size of the model."""
    from transformers.models.auto import image_processing_auto as auto

    names = auto.IMAGE_PROCESSOR_MAPPING_NAMES[subject.config.model_type]
    processor_name = names.get("torchvision") or names["pil"]
    processor = auto.get_image_processor_class_from_name(processor_name)()
    height, width = _sides(subject)
    for setting, keys in _PROCESSOR_SETTINGS.items():
        value = first_value(_vision(subject), *keys)
        if type(value) is type(getattr(processor, setting, NotImplemented)):
            setattr(processor, setting, value)
    if resize:
        for size in (getattr(processor, setting, None) for setting in ("size", "crop_size")):
            for key, value in {"height": height, "width": width, "shortest_edge": height}.items():
                if getattr(size, key, None) and not getattr(size, "longest_edge", None):
                    setattr(size, key, value)
    picture = torch.full((3, height, width), 128, dtype=torch.uint8)
    try:
        made = processor([[picture]] * subject.count, return_tensors="pt")
    except (TypeError, ValueError):  # It takes one image for each sample, in a flat list.
        made = processor([picture] * subject.count, return_tensors="pt")
    template: Batch = subject.only_accepted(dict(made))
    if "input_ids" in subject.accepted:  # That mask is the text's.
        template.pop("attention_mask", None)
    if name not in template:
        template[name] = made["pixel_values"]
    return noise_like(template)
