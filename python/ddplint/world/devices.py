"""Made-up GPUs. Every tensor is really on the CPU, and its facts say where it would be.

A tensor is known to be on the host only if nothing could have moved it: its `device` says "cpu"
for a GPU's tensor too, so a device that comes from elsewhere proves nothing.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ddplint.observe.sites import is_machinery
from ddplint.observe.values import taint
from ddplint.observe.values.taint import HOST

VISIBLE = "CUDA_VISIBLE_DEVICES"
FACTORIES = {
    "tensor", "as_tensor", "zeros", "ones", "empty", "full", "rand", "randn", "randint", "randperm", "arange",
    "linspace", "eye",
}  # fmt: skip
TRANSFERS = {"to", "cuda", "cpu", "type", "type_as", "pin_memory", "_parse_to", "device"}
_DRAWS = {"rand", "randn", "randint", "randperm", "normal", "rand_like", "randn_like", "randint_like"}
_WIDENED = {"layer_norm", "group_norm"}
"""CUDA's autocast runs these in float32. The CPU's leaves them alone, and they then refuse mixed types."""
_GPU_STREAM = 0x5EED
"""A GPU's generator gives other numbers than the CPU's for one seed."""


class _DeviceType(str):
    """Equal to "cpu", but an object of its own."""


class Devices:
    def __init__(self) -> None:
        self.count = 2
        """On this node."""
        self.current = 0
        self.default: int | None = HOST
        self.generator = torch.Generator()
        self.on_naming: Callable[[int], None] = lambda gpu: None
        """The job selects this GPU, or moves something to one that may be absent."""
        self._is_drawing = False
        self._listed = ""
        self._spellings: dict[int, torch.device] = {}
        self.some_type = _DeviceType("cpu")
        """For a library that keeps its device as a string. It says nothing of where a tensor is."""
        self._places: dict[int, int | None] = {id(self.some_type): None}

    def list_all(self, count: int) -> None:
        """Python sees the GPUs in the variable. CUDA itself sees none, since it would not survive a fork."""
        is_untouched = os.environ.get(VISIBLE, "") in ("", self._listed)
        self.count, self._listed = count, ",".join(map(str, range(count)))
        if is_untouched:
            os.environ[VISIBLE] = self._listed
        os.putenv(VISIBLE, "")

    def chosen(self) -> list[str] | None:
        """The GPUs to which the job has confined itself, if it has."""
        listed = os.environ.get(VISIBLE, self._listed)
        return None if listed == self._listed else [entry.strip() for entry in listed.split(",") if entry]

    def visible(self) -> int:
        """`device_count` in torch/cuda/__init__.py counts the entries of the variable."""
        chosen = self.chosen()
        return self.count if chosen is None else min(len(chosen), self.count)

    def physical(self, place: int | None) -> int | None:
        """The same GPU as the whole node numbers it."""
        if place is None or place == HOST or (chosen := self.chosen()) is None:
            return place
        return int(chosen[place]) if place < len(chosen) and chosen[place].isdigit() else None

    def select(self, device: Any) -> None:
        if (gpu := self.place_of(device)) is not None and gpu >= 0:
            self.current = gpu
            self.on_naming(gpu)

    def seed(self, seed: int) -> None:
        self.generator.manual_seed(int(seed) ^ _GPU_STREAM)

    def drawing_on(self, place: int | None) -> contextlib.AbstractContextManager[None]:
        """A GPU has a generator of its own (torch/cuda/random.py), which takes the CPU's place inside."""
        return contextlib.nullcontext() if place in (None, HOST) or self._is_drawing else self._swapped()

    @contextlib.contextmanager
    def _swapped(self) -> Iterator[None]:
        def swap() -> None:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                first, second = torch.default_generator.get_state(), self.generator.get_state()
                torch.default_generator.set_state(second)
                self.generator.set_state(first)
            self._is_drawing = not self._is_drawing

        swap()
        try:
            yield
        finally:
            swap()

    def place_of(self, device: Any) -> int | None:
        """What an argument that names a device stands for; None if that cannot be told."""
        if type(device) is int:
            return device
        if id(device) in self._places:
            return self._places[id(device)]
        if isinstance(device, (str, torch.device)) and str(device).startswith("cuda"):
            index = torch.device(device).index
            return self.current if index is None else index
        return HOST if isinstance(device, str) and device == "cpu" and _caller_spells_cpu() else None

    def spell(self, place: int) -> torch.device:
        """A device that says "cpu", and by which `place_of` knows the place again."""
        if place not in self._spellings:
            self._spellings[place] = torch.device("cpu")
            self._places[id(self._spellings[place])] = place
        return self._spellings[place]

    def forget(self, tensors: Any) -> None:
        """They may have been moved by something that was left out."""
        for tensor in tensors:
            if (facts := taint.facts(tensor)).device == HOST:
                facts.device = None

    def call(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Runs one of the transfers or factories, or any other function that was given a `device`."""
        if name == "device":
            place = taint.facts(args[0]).device if args[0].is_cpu else None
            return func(*args) if place is None else self.spell(place)
        if name in _WIDENED:
            return _call_widened(func, args, kwargs)
        if name == "pin_memory":
            return args[0]
        is_named, place = False, None
        if kwargs.get("device") is not None:
            is_named, place = True, self.place_of(kwargs["device"])
            kwargs = {**kwargs, "device": on_cpu(kwargs["device"])}
        if name in ("to", "_parse_to", "cuda", "type_as"):
            for value in args[name != "_parse_to" :][:1]:
                if isinstance(value, torch.Tensor):
                    is_named, place = True, taint.facts(value).device
                elif type(value) is int or isinstance(value, (str, torch.device)):
                    is_named, place = True, self.place_of(value)
            args = tuple(map(on_cpu, args))
        if name in ("cuda", "cpu", "type") and not is_named:
            is_named, place = True, {"cuda": self.current, "cpu": HOST, "type": None}[name]
        if place is not None and place >= self.visible():
            self.on_naming(place)
        if not is_named and name in FACTORIES and not isinstance(args[0] if args else None, torch.Tensor):
            is_named, place = True, self.default
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}

        with self.drawing_on(place if name in _DRAWS else None):
            result = args[0] if name == "cuda" else func(*args, **kwargs)
        if name == "_parse_to":
            return result if place is None else (self.spell(place), *result[1:])
        if (
            is_named
            and isinstance(result, torch.Tensor)
            and result.is_cpu
            and not torch.nn.parameter.is_lazy(result)
        ):
            return _placed(result, place, args[0] if args else None)
        return result


def _call_widened(func: Any, args: Any, kwargs: Any) -> Any:
    def widen(value: Any) -> Any:
        return value.float() if isinstance(value, torch.Tensor) else value

    if len({tensor.dtype for tensor in taint.tensors_in((*args, *kwargs.values()))}) == 1:
        return func(*args, **kwargs)
    return func(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()})


def _placed(result: torch.Tensor, place: int | None, source: Any) -> torch.Tensor:
    facts = taint.facts(result)
    # Where the source's place is not known, `cpu()` must not make the source itself count as the host's.
    if result is source and place not in (None, facts.device) and (facts.device is not None or place == HOST):
        result, before = result.clone(), facts  # A real transfer is a copy.
        facts = taint.facts(result)
        facts.watch, facts.is_fixed = before.watch, before.is_fixed
    if place is not None or facts.device == HOST:
        facts.device = place
    return result


def _caller_spells_cpu() -> bool:
    """As opposed to reading it from a tensor's `device.type`."""
    frame = sys._getframe()
    while frame.f_back and is_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    return "cpu" in frame.f_code.co_consts and "type" not in frame.f_code.co_names


def on_cpu(device: Any) -> Any:
    if type(device) is int or (isinstance(device, (str, torch.device)) and str(device).startswith("cuda")):
        return torch.device("cpu")
    return device


def name_of(func: Any) -> str:
    """Of what a function mode is given; for an attribute that is read, the attribute's."""
    name = "" if func is torch.device else getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", "") if name == "__get__" else name


def concerns(name: str, kwargs: Any) -> bool:
    if name in _WIDENED:
        return torch.is_autocast_enabled("cpu")
    return name in TRANSFERS or name in FACTORIES or "device" in kwargs


devices = Devices()
