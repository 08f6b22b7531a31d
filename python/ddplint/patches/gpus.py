"""Makes `torch.cuda` answer as on a machine with GPUs. Tensors stay on the CPU."""

from __future__ import annotations

import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.cuda.nccl

from ddplint.observe.function_mode import on_cpu
from ddplint.observe.sites import is_machinery, is_user_code
from ddplint.patches.registry import around

_MEMORY = 80 << 30
_PROPERTIES = SimpleNamespace(
    name="simulated GPU", major=8, minor=0, total_memory=_MEMORY, multi_processor_count=108, uuid="0"
)
_ANSWERS = {
    "is_available": True, "is_bf16_supported": True, "is_current_stream_capturing": False,
    "get_device_name": _PROPERTIES.name, "get_device_capability": (8, 0),
    "get_device_properties": _PROPERTIES,
    "mem_get_info": (_MEMORY, _MEMORY), "memory_summary": "", "get_rng_state_all": [], "initial_seed": 0,
    **dict.fromkeys(
        ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0
    ),
    **dict.fromkeys(
        (
            "synchronize", "empty_cache", "init", "ipc_collect", "set_stream", "reset_peak_memory_stats",
            "reset_max_memory_allocated", "reset_accumulated_memory_stats", "set_per_process_memory_fraction",
            "set_rng_state", "set_rng_state_all", "manual_seed", "manual_seed_all", "seed", "seed_all",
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


def install(count: Callable[[], int]) -> None:
    cuda, current = torch.cuda, [0]

    def set_device(device: Any) -> None:
        current[0] = device if isinstance(device, int) else torch.device(device).index or 0

    for name, answer in _ANSWERS.items():
        setattr(cuda, name, _constant(answer))
    cuda.device_count, cuda.set_device, cuda.current_device = count, set_device, lambda: current[0]
    cuda.memory_stats = lambda *args, **kwargs: defaultdict(int)
    cuda.get_rng_state = cuda.random.get_rng_state = lambda *args, **kwargs: torch.zeros(
        16, dtype=torch.uint8
    )
    cuda.random.get_rng_state_all, cuda.random.set_rng_state_all = _constant([]), _constant(None)
    cuda.Stream = cuda.Event = cuda.device = cuda.stream = cuda.current_stream = cuda.default_stream = _Marker
    cuda.nvtx.range_push = cuda.nvtx.range_pop = cuda.nvtx.mark = _constant(None)
    cuda.nccl.version = _constant((2, 28, 9))
    torch.Tensor.record_stream = _constant(None)
    for name in _TENSOR_TYPES:
        setattr(cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    # Libraries ask to choose a kernel, and a script to assert that it did its part.
    torch.Tensor.is_cuda = property(lambda tensor: is_user_code(sys._getframe(1).f_code.co_filename))
    _install_accelerator(count, set_device)
    _install_generators()
    _install_mixed_precision()


def _constant(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _install_accelerator(count: Callable[[], int], set_device: Callable[[Any], None]) -> None:
    accelerator = torch.accelerator
    accelerator.device_count, accelerator.synchronize = count, _constant(None)
    accelerator.set_device_index = accelerator.set_device_idx = set_device
    accelerator.current_device_index = accelerator.current_device_idx = torch.cuda.current_device
    accelerator.is_available = lambda: not is_machinery(sys._getframe(1).f_code.co_filename)
    accelerator.current_accelerator = lambda *args, **kwargs: (
        torch.device("cuda") if not is_machinery(sys._getframe(1).f_code.co_filename) else None
    )
    around(
        torch,
        "set_default_device",
        lambda choose, device: None if on_cpu(device) is not device else choose(device),
    )


def _install_generators() -> None:
    real = torch.Generator

    class Meta(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return real()

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

    torch.Generator = Meta("Generator", (), {})


def _install_mixed_precision() -> None:
    """The CPU's autocast stands in, since a model in two dtypes cannot run without one."""

    def autocast(
        construct: Any, mode: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        if dtype is torch.float32:  # CUDA takes this to mean no casting; the CPU would warn.
            dtype, args, kwargs = None, (), {"enabled": False}
        construct(mode, device_type, dtype, *args, **kwargs)

    around(torch.autocast, "__init__", autocast)
    # An overflow of made-up gradients must not skip an update.
    around(
        torch.amp.GradScaler, "__init__", lambda construct, scaler, *_, **__: construct(scaler, enabled=False)
    )
