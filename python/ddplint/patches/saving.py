"""Keeps the weights that a check makes up from replacing a real checkpoint, and from filling the disk."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

import torch

from ddplint.observe.hollow import is_hollow
from ddplint.patches.registry import around, on_import
from ddplint.patches.torch_private import unobserved

HOLLOW_KEY = "hollow {}"
"""In a safetensors file's metadata, for the shape of a tensor that was left out."""
_CHECKPOINT_ENDINGS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pth.tar", ".pt.tar", ".index.json")


def save_small(save: Any, *args: Any, **kwargs: Any) -> None:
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


def save_small_safetensors(tensors: dict[str, Any], filename: Any, metadata: Any = None) -> None:
    from safetensors.torch import save

    large = {name: tensor for name, tensor in tensors.items() if is_hollow(tensor)}
    shapes = {HOLLOW_KEY.format(name): " ".join(map(str, tensor.shape)) for name, tensor in large.items()}
    with unobserved(), open(filename, "wb") as file:
        small = {**tensors, **{name: tensor.new_zeros(1) for name, tensor in large.items()}}
        file.write(save(small, {**(metadata or {}), **shapes}))


class Checkpoints:
    """A job has no sandbox, yet its steps are led on purpose to where it saves."""

    def __init__(self) -> None:
        self._protecting = False
        self._made: set[str] = set()

    def install(self) -> None:
        """Before any library is imported, since libraries bind these functions as they are."""
        around(torch, "save", self._save)
        on_import("safetensors.torch", lambda module: around(module, "save_file", self._save_file))

    @contextlib.contextmanager
    def protected(self) -> Iterator[None]:
        """Savers also open the file themselves, rename it into place and remove older ones."""
        guards: list[tuple[Any, str, Any]] = [
            *((owner, "open", self._open) for owner in (builtins, io)),
            *((os, name, self._rename) for name in ("rename", "replace")),
            *((os, name, self._remove) for name in ("remove", "unlink")),
        ]
        with contextlib.ExitStack() as undo:
            for owner, name, guard in guards:
                undo.callback(setattr, owner, name, getattr(owner, name))
                around(owner, name, guard)
            undo.callback(setattr, self, "_protecting", False)
            self._protecting = True
            yield

    def _is_real(self, file: Any, holds_weights: bool = False) -> bool:
        """Whether it is a checkpoint that this job's steps did not make."""
        if not self._protecting or not isinstance(file, (str, bytes, os.PathLike)):
            return False
        if not holds_weights and not os.fsdecode(file).endswith(_CHECKPOINT_ENDINGS):
            return False
        return _identity(file) not in self._made and os.path.isfile(file) and os.path.getsize(file) > 0

    def _may_write(self, file: Any, holds_weights: bool = False) -> bool:
        if self._is_real(file, holds_weights):
            return False
        if isinstance(file, (str, bytes, os.PathLike)) and (
            holds_weights or os.fsdecode(file).endswith(_CHECKPOINT_ENDINGS)
        ):
            self._made.add(_identity(file))
        return True

    def _save(self, save: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if not self._protecting:
            save(obj, f, *args, **kwargs)
        else:  # The object is pickled either way, since that can raise or issue a collective.
            save_small(save, obj, f if self._may_write(f, True) else io.BytesIO(), *args, **kwargs)

    def _save_file(self, save: Any, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        if not self._protecting:
            save(tensors, filename, *args, **kwargs)
        elif self._may_write(filename, True):
            save_small_safetensors(tensors, filename, *args, **kwargs)

    def _open(self, open_file: Any, /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if "w" in mode and not self._may_write(file):
            return open_file(os.memfd_create("checkpoint"), mode, *args, **kwargs)
        return open_file(file, mode, *args, **kwargs)

    def _rename(self, rename: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        if self._is_real(src):
            return
        if self._may_write(dst, holds_weights=_identity(src) in self._made):
            rename(src, dst, **kwargs)
        else:
            os.unlink(src)

    def _remove(self, remove: Any, path: Any, **kwargs: Any) -> None:
        if not self._is_real(path):
            remove(path, **kwargs)


def _identity(file: Any) -> str:
    return os.path.abspath(os.fsdecode(file))


checkpoints = Checkpoints()
