"""Keeps large tensors hollow on their way from files."""

from __future__ import annotations

import math
import os
import sys
import zipfile
from typing import Any

import torch
from torch import nn

from ddplint.observe.values import history, invention
from ddplint.observe.values.hollow import LIMIT, is_hollow
from ddplint.patches import registry
from ddplint.patches.hub import ABSENT
from ddplint.patches.saving import HOLLOW_KEY, hollow_with, saved_digest
from ddplint.patches.torch_private import NO_KEYS_MISSED, tree_map, unobserved

MAX_READ_BYTES = 1 << 25
_DTYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


class AbsentWeights(dict[str, Any]):
    """A state dict that was not downloaded. The next model that is loaded gets made-up weights."""

    is_awaited = False
    """The script may rename its keys or merge it into another, which leaves a plain dict."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        AbsentWeights.is_awaited = True


def make_up_weights(model: nn.Module) -> None:
    """The same on every rank, as the real ones would be. Constant ones are that already."""
    with unobserved():
        for name, weight in model.named_parameters():
            if nn.parameter.is_lazy(weight) or weight.is_meta or not weight.is_floating_point():
                continue
            seed, size = history.of_text(name), weight.numel()
            if size and not is_hollow(weight) and (name.endswith("bias") or weight.min() != weight.max()):
                values = invention.values(tuple(weight.shape), seed, invention.Range.ANY)
                weight.data.copy_(values / math.sqrt(size / len(weight) if weight.dim() > 1 else size))
            history.set_digest(weight, seed)


def keep_real() -> None:
    """No tensor counts as large from now on."""
    global LIMIT
    LIMIT = sys.maxsize


def install() -> None:
    reason = "large tensors are not read"
    registry.wrap("torch:load", _load, reason)
    registry.wrap("torch.nn:Module.load_state_dict", _load_state_dict, reason)
    registry.replace("torch.hub:load_state_dict_from_url", lambda *args, **kwargs: AbsentWeights(), reason)
    registry.wrap("safetensors:safe_open", _SafeTensors, reason)
    registry.replace("safetensors.torch:load_file", _load_safetensors, reason)


def _is_absent(file: Any) -> bool:
    if not isinstance(file, (str, os.PathLike)) or os.path.getsize(file) != len(ABSENT):
        return False
    with open(file, "rb") as stream:
        return stream.read() == ABSENT


def _load_state_dict(load: Any, module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    is_absent = isinstance(state_dict, AbsentWeights)
    result = NO_KEYS_MISSED if is_absent else load(module, state_dict, *args, **kwargs)
    if is_absent or AbsentWeights.is_awaited:
        AbsentWeights.is_awaited = False
        make_up_weights(module)
    return result


def _load(load: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    if _is_absent(f):
        return AbsentWeights()
    if isinstance(f, (str, os.PathLike)) and os.path.getsize(f) > MAX_READ_BYTES and zipfile.is_zipfile(f):
        f, kwargs = os.fspath(f), {**kwargs, "mmap": True}  # So the large ones are never read.

    def hollowed(value: Any) -> Any:
        is_large = type(value) is torch.Tensor and value.is_floating_point() and value.numel() > LIMIT
        if not is_large or value.is_sparse:
            # A tensor that stayed mapped would crash the rank once the script saves to that file again.
            return value.clone() if type(value) is torch.Tensor and kwargs.get("mmap") else value
        digest = saved_digest(value)
        if digest is None:
            return torch.empty(value.shape, dtype=value.dtype)
        return hollow_with(value.shape, value.dtype, digest)

    # A counter that is watched is saved as a call of these.
    with torch.serialization.safe_globals([int, float]):
        loaded = load(f, "cpu", *args, **kwargs)
    return _map_in_place(hollowed, loaded) if isinstance(loaded, dict) else loaded


def _map_in_place(convert: Any, state: dict[Any, Any]) -> dict[Any, Any]:
    """A state dict has attributes of its own, which a copy would lose."""
    for key, value in state.items():
        state[key] = _map_in_place(convert, value) if isinstance(value, dict) else tree_map(convert, value)
    return state


def _load_safetensors(filename: Any, *args: Any, **kwargs: Any) -> Any:
    from safetensors import safe_open

    if _is_absent(filename):
        return AbsentWeights()
    with safe_open(filename, framework="pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


class _SafeTensors:
    def __init__(self, open_file: Any, filename: Any, framework: str, *args: Any, **kwargs: Any) -> None:
        self._file = open_file(os.path.realpath(filename), framework)
        self._is_torch = framework in ("pt", "torch", "pytorch")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __enter__(self) -> _SafeTensors:
        return self

    def __exit__(self, *error: Any) -> None:
        self._file.__exit__(*error)

    def get_tensor(self, name: str) -> Any:
        part, saved = self._file.get_slice(name), (self._file.metadata() or {}).get(HOLLOW_KEY.format(name))
        shape = torch.Size(map(int, saved.split()) if saved else part.get_shape())
        if self._is_torch and part.get_dtype() in _DTYPES and shape.numel() > LIMIT:
            return torch.empty(shape, dtype=_DTYPES[part.get_dtype()])
        return self._file.get_tensor(name)
