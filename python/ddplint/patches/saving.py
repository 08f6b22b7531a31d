"""Keeps the weights that a check makes up from filling the disk."""

from __future__ import annotations

from typing import Any

import torch

from ddplint.observe.hollow import is_hollow
from ddplint.patches import registry
from ddplint.patches.torch_private import unobserved

HOLLOW_KEY = "hollow {}"
"""In a safetensors file's metadata, for the shape of a tensor that was left out."""


def _save_small(save: Any, *args: Any, **kwargs: Any) -> None:
    """`torch.save`, with one element for each hollow tensor."""
    reduce = torch.Tensor.__reduce_ex__

    def reduce_to_one_element(tensor: torch.Tensor, protocol: int) -> Any:
        with unobserved():
            return reduce(
                tensor.new_zeros(()).expand(tensor.shape) if is_hollow(tensor) else tensor, protocol
            )

    torch.Tensor.__reduce_ex__ = reduce_to_one_element
    try:
        save(*args, **kwargs)
    finally:
        torch.Tensor.__reduce_ex__ = reduce


def _save_small_safetensors(tensors: dict[str, Any], filename: Any, metadata: Any = None) -> None:
    from safetensors.torch import save

    large = {name: tensor for name, tensor in tensors.items() if is_hollow(tensor)}
    shapes = {HOLLOW_KEY.format(name): " ".join(map(str, tensor.shape)) for name, tensor in large.items()}
    with unobserved(), open(filename, "wb") as file:
        small = {**tensors, **{name: tensor.new_zeros(1) for name, tensor in large.items()}}
        file.write(save(small, {**(metadata or {}), **shapes}))


def install() -> None:
    """Before any library is imported, since libraries bind these functions as they are."""
    reason = "made-up weights would fill the disk"
    registry.wrap("torch:save", _save_small, reason)
    registry.replace("safetensors.torch:save_file", _save_small_safetensors, reason)
