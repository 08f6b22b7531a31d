"""Keeps the weights that a check makes up from filling the disk, or a collective's message."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ddplint.observe.values import history
from ddplint.observe.values.hollow import is_hollow, mark_hollow
from ddplint.patches import registry
from ddplint.patches.torch_private import PICKLES_FOR_COLLECTIVE, unobserved

HOLLOW_KEY = "hollow {}"
"""In a safetensors file's metadata, for the shape of a tensor that was left out."""


def _pickle_small(
    reduce_hollow: Callable[[torch.Tensor, int], Any], run: Any, *args: Any, **kwargs: Any
) -> Any:
    reduce = torch.Tensor.__reduce_ex__

    def reduce_any(tensor: torch.Tensor, protocol: int) -> Any:
        with unobserved():
            return (reduce_hollow if is_hollow(tensor) else reduce)(tensor, protocol)

    torch.Tensor.__reduce_ex__ = reduce_any
    try:
        return run(*args, **kwargs)
    finally:
        torch.Tensor.__reduce_ex__ = reduce


def _for_file(tensor: torch.Tensor, protocol: int) -> Any:
    """One element, repeated. Its storage holds the digest."""
    digest = torch.tensor([history.digest(tensor)] * 2, dtype=torch.int64, device="cpu")
    return digest.view(tensor.dtype)[0].expand(tensor.shape).__reduce_ex__(protocol)


def _for_other_rank(tensor: torch.Tensor, protocol: int) -> Any:
    return hollow_with, (tensor.shape, tensor.dtype, history.digest(tensor))


def hollow_with(shape: torch.Size, dtype: torch.dtype, digest: int) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=dtype)
    mark_hollow(tensor)
    history.set_digest(tensor, digest)
    return tensor


def saved_digest(loaded: torch.Tensor) -> int | None:
    """Of the hollow tensor that it was saved from, if it was."""
    with unobserved():
        if loaded.untyped_storage().nbytes() != 2 * torch.int64.itemsize:
            return None
        return int(torch.empty(0, dtype=torch.int64, device="cpu").set_(loaded.untyped_storage())[0])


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
    registry.wrap("torch:save", functools.partial(_pickle_small, _for_file), reason)
    registry.wrap(
        PICKLES_FOR_COLLECTIVE, functools.partial(_pickle_small, _for_other_rank), "hollow tensors stay so"
    )
    registry.replace("safetensors.torch:save_file", _save_small_safetensors, reason)
