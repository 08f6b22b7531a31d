"""Finds the job's step counters, learns what they are compared with, and jumps them ahead."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import itertools
import math
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ddplint.observe import taint
from ddplint.observe.sites import is_stdlib, is_user_code
from ddplint.observe.variation import Variation
from ddplint.patches.torch_private import own_buffers, own_modules, unobserved
from ddplint.programs.watched import Watch, plain, watched

MAX_DEPTH = 6
MAX_ITEMS = 64
"""A longer list or dict holds data, not counters."""
MAX_STEPS_AHEAD = 10**9
_MODULE_FIELDS = frozenset(vars(nn.Module())) - {"training"}


class _Count:
    """An `itertools.count` whose value can be watched and set."""

    is_counter = True

    def __init__(self, source: Any) -> None:
        self.value = next(source)
        self.stride = next(source) - self.value

    def __iter__(self) -> _Count:
        return self

    def __next__(self) -> Any:
        value = self.value
        self.value = plain(value) + self.stride
        return value


@dataclass
class _Slot:
    value: Any
    store: Callable[[Any], None]


class Counters:
    def __init__(self, roots: list[Any], variation: Variation) -> None:
        self.roots, self.variation = roots, variation
        self.has_schedule = False
        self._thresholds: set[tuple[str, float]] = set()
        self._moving: tuple[set[tuple[str, float]], set[tuple[str, float]]] = (set(), set())
        """Of the last step and of this one. Such a threshold counts once it has stood still."""
        self._changes: dict[str, list[float]] = {}
        self._lengths: dict[tuple[str, Any], int] = {}
        self.holders: dict[int, Any] = {}
        self._has_sequence = False
        """An iterator, or a container that grows."""
        self._slots = self._collect()
        self._before = self._numbers()
        self._saved = copy.copy(self)

    def can_undo(self) -> bool:
        saved = self._saved
        is_same = saved.holders.keys() == self.holders.keys() and saved._slots.keys() == self._slots.keys()
        tensors = (path for path, slot in saved._slots.items() if torch.is_tensor(slot.value))
        return is_same and not self._has_sequence and all(path in saved._before for path in tensors)

    def undo(self) -> None:
        """Set everything back to how it was before `begin_step`."""
        saved = self._saved
        for path, slot in saved._slots.items():
            if self._slots[path].value is not slot.value:
                slot.store(slot.value)
            if torch.is_tensor(slot.value):
                with unobserved():
                    slot.value.data.fill_(saved._before[path])
        vars(self).update(vars(saved))

    def begin_step(self, skipped_steps: int) -> None:
        self._saved = self  # So that the copies do not form a chain.
        self._saved = copy.copy(self)
        self._before, self._changes = dict(self._before), copy.deepcopy(self._changes)
        self._thresholds, self._moving = set(), (self._moving[1], set())
        for path, rate in self._rates().items():
            slot, value = self._slots[path], self._before[path]
            self._before[path] = value = value + type(value)(round(rate * skipped_steps, 9))
            note, note_moving = (functools.partial(each, path) for each in (self._note, self._note_moving))
            watch = Watch(note, self._decide, counts=True, on_moving_threshold=note_moving)
            if isinstance(slot.value, torch.Tensor):
                with unobserved():
                    slot.value.detach().fill_(value)
                    taint.add(slot.value, taint.COUNTER)
                    taint.facts(slot.value).watch = watch
            else:
                slot.store(watched(value, watch))

    def _note(self, path: str, threshold: float) -> None:
        self._thresholds.add((path, threshold))
        if isinstance(self._slots[path].value, torch.Tensor):  # It may have moved in place before the test.
            self._thresholds.add((path, threshold - 1))

    def _note_moving(self, path: str, threshold: float) -> None:
        self._moving[1].add((path, threshold))
        if (path, threshold) in self._moving[0]:
            self._note(path, threshold)

    def _decide(self, outcome: bool) -> None:
        if self.variation.in_step:
            self.variation.decide("step", outcome)

    def end_step(self, only_rate: float | None = None) -> set[int]:
        """In how many steps each counter reaches a threshold."""
        self._slots = self._collect()
        now = self._numbers()
        for path, value in now.items():
            change = value - self._before.get(path, value)
            if change or path in self._changes:
                self._changes.setdefault(path, []).append(change)
            self.has_schedule |= bool(change)
        self._before = now
        rates = self._rates()
        rates = {path: rate for path, rate in rates.items() if only_rate in (None, rate)}
        ahead = ((limit - now[path]) / rates[path] for path, limit in self._thresholds if path in rates)
        return {math.ceil(steps) for steps in ahead if 0 < steps <= MAX_STEPS_AHEAD}

    def scalars(self) -> list[tuple[str, Any]]:
        """The job's flags and whole numbers. Floats are left out: they hold losses and averages."""
        return [(path, self._state_of(path, slot)) for path, slot in self._slots.items()]

    def _state_of(self, path: str, slot: _Slot) -> Any:
        if isinstance(slot.value, torch.Tensor):
            return None if slot.value.is_floating_point() else self._before.get(path)
        return None if isinstance(slot.value, float) else plain(slot.value)

    def _rates(self) -> dict[str, float]:
        """The mean change of each number that has moved the same way in every step."""
        rates = {}
        for path, changes in self._changes.items():
            steady = all(change * changes[0] > 0 for change in changes)
            if path in self._before and steady and all(float(change).is_integer() for change in changes):
                rates[path] = sum(changes) / len(changes)
        return rates

    def _numbers(self) -> dict[str, Any]:
        with unobserved():
            values = (
                (p, s.value.item() if torch.is_tensor(s.value) else s.value) for p, s in self._slots.items()
            )
            return {p: plain(v) for p, v in values if isinstance(v, (int, float)) and not isinstance(v, bool)}

    def _has_grown(self, path: str, name: Any, value: Any) -> bool:
        if not isinstance(value, (list, dict, set, deque)):
            return False
        return self._lengths.setdefault((path, name), len(value)) != len(value)

    def _collect(self) -> dict[str, _Slot]:
        slots: dict[str, _Slot] = {}
        seen: dict[int, Any] = {id(root): root for root in self.roots}
        counts: dict[Any, _Count] = {}
        pending = deque((str(index), root, 0) for index, root in enumerate(self.roots))
        with unobserved():
            while pending:
                path, holder, depth = pending.popleft()
                for name, value, store in _members(holder):
                    if isinstance(value, itertools.count):
                        counts[value] = counts.get(value) or _Count(value)
                        value = counts[value]
                        store(value)
                    if isinstance(value, (int, float, str)) or _is_scalar_tensor(value):
                        slots[f"{path}.{name}"] = _Slot(value, store)
                    elif value is not None and id(value) not in seen and depth < MAX_DEPTH:
                        seen[id(value)] = value
                        moves_on = isinstance(value, Iterator) or self._has_grown(path, name, value)
                        self.has_schedule |= moves_on
                        self._has_sequence |= moves_on and not isinstance(value, _Count)
                        pending.append(
                            (f"{path}.{name}", value, 0 if isinstance(value, nn.Module) else depth + 1)
                        )
        self.holders = seen
        return slots


def _is_scalar_tensor(value: Any) -> bool:
    if type(value) is not torch.Tensor or value.layout is not torch.strided or value.is_meta:
        return False
    return value.numel() == 1 and not value.requires_grad and not value.is_inference()


def _file_of(value: Any) -> str:
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    return getattr(module, "__dict__", {}).get("__file__") or "<built-in>"


def _entries(mapping: Any, names: Any = None) -> Iterator[tuple[Any, Any, Callable[[Any], None]]]:
    for name in list(mapping if names is None else names):
        yield name, mapping[name], functools.partial(operator.setitem, mapping, name)


def _members(holder: Any) -> Iterator[tuple[Any, Any, Callable[[Any], None]]]:
    """What `holder` refers to, each with a function that replaces it."""
    if isinstance(holder, nn.Module):
        yield from _entries(vars(holder), [name for name in vars(holder) if name not in _MODULE_FIELDS])
        for table in (own_modules(holder), own_buffers(holder)):
            if isinstance(table, dict):  # BatchNorm counts its batches, but schedules nothing by that.
                yield from _entries(table, [name for name in table if name != "num_batches_tracked"])
    elif isinstance(holder, (dict, list)):
        if len(holder) <= MAX_ITEMS:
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
        if is_user_code(_file_of(holder)):
            public = (item for item in list(vars(holder).items()) if not item[0].startswith("__"))
            yield from ((name, value, functools.partial(setattr, holder, name)) for name, value in public)
    elif type(holder).__module__.startswith("ddplint."):  # A stand-in for a loop or an iterator.
        yield from _entries(vars(holder), ["value"]) if hasattr(type(holder), "is_counter") else ()
    elif type(holder).__module__.startswith("tqdm"):
        return  # A progress bar compares its count with thresholds that follow the clock.
    elif type(holder).__dictoffset__:
        own = not is_stdlib(_file_of(type(holder))) or type(holder).__name__.endswith("Namespace")
        if own and not isinstance(holder, torch.Tensor) and hasattr(holder, "__dict__"):
            yield from _entries(vars(holder))
            yield from _entries({"class": type(holder)})


def _function_members(function: Any) -> Iterator[tuple[Any, Any, Callable[[Any], None]]]:
    yield from _entries(vars(function))
    if not is_user_code(function.__code__.co_filename):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is still empty.
            yield name, cell.cell_contents, functools.partial(setattr, cell, "cell_contents")
    yield from _entries({"defaults": function.__defaults__, "module": sys.modules.get(function.__module__)})


def _frame_members(frame: types.FrameType) -> Iterator[tuple[Any, Any, Callable[[Any], None]]]:
    def store(name: str, value: Any) -> None:
        frame.f_locals[name] = value
        if sys.version_info < (3, 13):  # Until then, `f_locals` is only a copy.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)

    own = is_user_code(frame.f_code.co_filename)
    if frame.f_locals is not frame.f_globals:
        wanted = [item for item in frame.f_locals.items() if own or item[0] == "self"]
        yield from ((name, value, functools.partial(store, name)) for name, value in wanted)
    if own:
        yield from _entries(frame.f_globals, [name for name in frame.f_globals if not name.startswith("__")])
