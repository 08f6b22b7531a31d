"""Makes `torch.cuda` answer as on a machine with GPUs, which world/devices.py keeps track of."""

from __future__ import annotations

import contextlib
import linecache
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
import torch.cuda.nccl

from ddplint.observe.sites import is_machinery, is_user_code
from ddplint.observe.values import taint
from ddplint.patches import registry
from ddplint.world.devices import devices, on_cpu

_NO_GPU = "there is no GPU to ask"
_MEMORY = 80 << 30
_PROPERTIES = SimpleNamespace(
    name="simulated GPU", major=8, minor=0, total_memory=_MEMORY, multi_processor_count=108, uuid="0"
)
_ANSWERS = {
    "is_available": True, "is_bf16_supported": True, "is_current_stream_capturing": False,
    "get_device_name": _PROPERTIES.name, "get_device_capability": (8, 0),
    "get_device_properties": _PROPERTIES, "mem_get_info": (_MEMORY, _MEMORY), "memory_summary": "",
    "nccl.version": (2, 28, 9),
    **dict.fromkeys(
        ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0
    ),
    **dict.fromkeys(
        (
            "synchronize", "empty_cache", "init", "ipc_collect", "set_stream", "reset_peak_memory_stats",
            "reset_max_memory_allocated", "reset_accumulated_memory_stats", "set_per_process_memory_fraction",
            "seed", "seed_all", "nvtx.range_push", "nvtx.range_pop", "nvtx.mark",
        )
    ),
}  # fmt: skip
_TENSOR_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


class _Marker(contextlib.nullcontext[None]):
    """A stream or an event. Work is done at once here, so there is nothing to wait for."""

    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def _done(self, *args: Any, **kwargs: Any) -> _Marker:
        return self

    wait = wait_event = wait_stream = record = record_event = synchronize = query = _done

    def elapsed_time(self, other: Any) -> float:
        return 1.0


@contextlib.contextmanager
def _selected(device: Any) -> Iterator[None]:
    before = devices.current
    devices.select(device)
    try:
        yield
    finally:
        devices.current = before


def install() -> None:
    cuda: dict[str, Any] = {name: _constant(answer) for name, answer in _ANSWERS.items()}
    cuda |= dict.fromkeys(("Stream", "Event"), _Marker)
    # Dynamo insists on a function of its own for each.
    cuda |= {name: lambda *_, **__: _Marker() for name in ("stream", "current_stream", "default_stream")}
    cuda |= {f"{name}Tensor": getattr(torch, f"{name}Tensor") for name in _TENSOR_TYPES}
    cuda |= {
        "device_count": devices.visible,
        "set_device": devices.select,
        "current_device": lambda: devices.current,
        "device": _selected,
        "memory_stats": lambda *args, **kwargs: defaultdict(int),
    }
    for name, value in cuda.items():
        registry.replace(f"torch.cuda:{name}", value, _NO_GPU)
    registry.replace("torch:Tensor.record_stream", _constant(None), _NO_GPU)
    registry.replace("torch:Tensor.is_cuda", property(_is_cuda), "a script asserts that it moved its tensors")
    _install_accelerator()
    _install_generators()
    registry.wrap(
        "torch:autocast.__init__", _autocast, "a model in two dtypes needs one, so the CPU's stands in"
    )
    registry.wrap("torch.amp:GradScaler.__init__", _scaler, "the CPU's stands in, so that it is on")


def _constant(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _is_cuda(tensor: torch.Tensor) -> bool:
    """A library asks so as to choose a kernel, and must choose the CPU's, unless it has only one."""
    frame = sys._getframe(1)
    file = frame.f_code.co_filename
    insists = not is_machinery(file) and linecache.getline(file, frame.f_lineno).lstrip().startswith("assert")
    return (insists or is_user_code(file)) and taint.facts(tensor).device != taint.HOST


def _install_accelerator() -> None:
    def is_available() -> bool:
        return not is_machinery(sys._getframe(1).f_code.co_filename)

    def current(*args: Any, **kwargs: Any) -> torch.device | None:
        return None if is_machinery(sys._getframe(1).f_code.co_filename) else torch.device("cuda")

    def set_default(choose: Any, device: Any) -> None:
        place = devices.place_of(device)
        devices.default = taint.HOST if device is None else place
        choose(None if on_cpu(device) is not device else device)

    def set_default_type(choose: Any, kind: Any) -> None:
        devices.default = None  # The GPU's types are the CPU's here, so which it means cannot be told.
        choose(kind.replace(".cuda", "") if isinstance(kind, str) else kind)

    answers: dict[str, Any] = {
        "device_count": devices.visible,
        "synchronize": _constant(None),
        "is_available": is_available,
        "current_accelerator": current,
        **dict.fromkeys(("set_device_index", "set_device_idx"), devices.select),
        **dict.fromkeys(("current_device_index", "current_device_idx"), lambda: devices.current),
    }
    for name, value in answers.items():
        registry.replace(f"torch.accelerator:{name}", value, _NO_GPU, optional=name.endswith("_idx"))
    registry.wrap("torch:set_default_device", set_default, _NO_GPU)
    registry.wrap("torch:set_default_tensor_type", set_default_type, _NO_GPU, optional=True)


def _install_generators() -> None:
    real, generator = torch.Generator, devices.generator

    class Meta(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return real()

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

    def set_state(state: torch.Tensor, device: Any = None) -> None:
        if state.shape == generator.get_state().shape:  # A real GPU's, from a checkpoint, has another size.
            generator.set_state(state)

    functions: dict[str, Any] = {
        "manual_seed": devices.seed,
        "manual_seed_all": devices.seed,
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()] * devices.visible(),
        "set_rng_state": set_state,
        "set_rng_state_all": lambda states: set_state(states[min(devices.current, len(states) - 1)]),
    }
    for name, function in functions.items():
        for path in (name, f"random.{name}"):
            registry.replace(f"torch.cuda:{path}", function, "a GPU's generator is apart from the CPU's")
    registry.replace("torch:Generator", Meta("Generator", (), {}), "a generator for a GPU needs one")


def _autocast(
    construct: Any, mode: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
) -> None:
    if device_type == "cuda":
        device_type, dtype = "cpu", dtype or torch.float16
    if dtype is torch.float32:  # CUDA takes this to mean no casting; the CPU would warn.
        dtype, args, kwargs = None, (), {"enabled": False}
    construct(mode, device_type, dtype, *args, **kwargs)


def _scaler(construct: Any, scaler: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
    construct(scaler, "cpu", *args, **kwargs)
