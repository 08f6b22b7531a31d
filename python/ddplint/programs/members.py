"""Lists what an object of the job's refers to, each with a way to replace it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from ddplint.observe.sites import is_stdlib, is_user_code
from ddplint.patches.torch_private import own_buffers, own_modules

MAX_ITEMS = 64
"""A longer list or dict holds data, not counters."""
_MODULE_FIELDS = frozenset(vars(nn.Module())) - {"training"}
_OF_LIBRARIES = ("self", "epoch")
"""Of a library's variables. Its other counters are positions in a loader, which no jump can move."""
Member = tuple[Any, Any, Callable[[Any], None]]
"""Its name, its value, and a function that replaces it."""


def file_of(value: Any) -> str:
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    return getattr(module, "__dict__", {}).get("__file__") or "<built-in>"


def _entries(mapping: Any, names: Any = None) -> Iterator[Member]:
    for name in list(mapping if names is None else names):
        yield name, mapping[name], functools.partial(operator.setitem, mapping, name)


def members_of(holder: Any) -> Iterator[Member]:
    if isinstance(holder, nn.Module):
        yield from _entries(vars(holder), [name for name in vars(holder) if name not in _MODULE_FIELDS])
        for table in (own_modules(holder), own_buffers(holder)):
            if isinstance(table, dict):  # BatchNorm counts its batches, but schedules nothing by that.
                yield from _entries(table, [name for name in table if name != "num_batches_tracked"])
    elif isinstance(holder, (dict, list)):
        # An optimizer's state is keyed by parameters, which would take long to put into a name.
        is_state = isinstance(holder, dict) and isinstance(next(iter(holder), None), torch.Tensor)
        if len(holder) <= MAX_ITEMS and not is_state:
            yield from _entries(holder, None if isinstance(holder, dict) else range(len(holder)))
    elif isinstance(holder, tuple):
        parts = [
            item for item in holder[:MAX_ITEMS] if not isinstance(item, (int, float, str, itertools.count))
        ]
        yield from _entries(dict(enumerate(parts)))
    elif isinstance(holder, types.FunctionType):
        yield from _function_members(holder)
    elif isinstance(holder, types.FrameType):
        yield from _frame_members(holder)
    elif isinstance(holder, types.MethodType):
        yield from _entries({"self": holder.__self__, "function": holder.__func__})
    elif isinstance(holder, functools.partial):
        yield from _entries({"function": holder.func, "args": holder.args, "keywords": holder.keywords})
    elif isinstance(holder, (type, types.ModuleType)):
        if is_user_code(file_of(holder)):
            public = (item for item in list(vars(holder).items()) if not item[0].startswith("__"))
            yield from ((name, value, functools.partial(setattr, holder, name)) for name, value in public)
    elif type(holder).__module__.startswith("ddplint."):  # A stand-in for a loop or an iterator.
        yield from _entries(vars(holder), ["value"]) if hasattr(type(holder), "is_counter") else ()
    elif type(holder).__module__.startswith("tqdm"):
        return  # A progress bar compares its count with thresholds that follow the clock.
    elif type(holder).__dictoffset__:
        own = not is_stdlib(file_of(type(holder))) or type(holder).__name__.endswith("Namespace")
        if own and not isinstance(holder, torch.Tensor) and hasattr(holder, "__dict__"):
            yield from _entries(vars(holder))
            yield from _entries({"class": type(holder)})


def _function_members(function: Any) -> Iterator[Member]:
    yield from _entries(vars(function))
    if not is_user_code(function.__code__.co_filename):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is still empty.
            yield name, cell.cell_contents, functools.partial(setattr, cell, "cell_contents")
    yield from _entries({"defaults": function.__defaults__, "module": sys.modules.get(function.__module__)})


def _frame_members(frame: types.FrameType) -> Iterator[Member]:
    def store(name: str, value: Any) -> None:
        frame.f_locals[name] = value
        if sys.version_info < (3, 13):  # Until then, `f_locals` is only a copy.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)

    own = is_user_code(frame.f_code.co_filename)
    if frame.f_locals is not frame.f_globals:
        wanted = [item for item in frame.f_locals.items() if own or item[0] in _OF_LIBRARIES]
        yield from ((name, value, functools.partial(store, name)) for name, value in wanted)
    if own:
        yield from _entries(frame.f_globals, [name for name in frame.f_globals if not name.startswith("__")])
