"""Leaves out the kernels that only a GPU can run, and makes up what they would have written.

A kernel knows nothing of gradients: the `autograd.Function` around it does, and that runs as it is.
Its caller allocates its results, so those are the blank tensors among its arguments.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

import torch

from ddplint.observe.values import history, taint
from ddplint.observe.values.hollow import NeedsGpu, is_hollow
from ddplint.patches import registry, torch_private

NOTE = "kernels that need a GPU were left out, which changes values and not the flow of gradient"
_ONLY_WRITES = re.compile(r"\w+\(.*torch\.Tensor.*\) -> (None|int)$", re.MULTILINE)
"""The signature that pybind11 gives a function which returns no tensor."""
_REFUSES_CPU = re.compile(r"cuda|gpu|\bcpu\b", re.IGNORECASE)
_NO_GPU = "it needs a GPU"
_CAPTURABLE = "adadelta adam adamax asgd nadam radam rmsprop rprop"


def install(note: Callable[[], None]) -> None:
    def launch(kernel: Any, *args: Any, **kwargs: Any) -> None:
        note()
        leave_out((*args, *kwargs.values()))

    def load_extension(load: Any, loader: Any, module: Any) -> None:
        load(loader, module)
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if isinstance(value, BuiltinFunctionType) and _ONLY_WRITES.match(value.__doc__ or ""):
                setattr(module, name, staticmethod(registry.routed(call_native, value)))

    def call_native(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not any(map(is_hollow, taint.tensors_in((*args, *kwargs.values())))):
            try:
                return function(*args, **kwargs)
            except RuntimeError as error:
                if not _REFUSES_CPU.search(str(error)):
                    raise
        launch(function, *args, **kwargs)
        return 0

    registry.replace("triton.runtime.jit:JITFunction.run", launch, _NO_GPU)
    registry.replace("triton.runtime.autotuner:Autotuner.run", launch, _NO_GPU)
    registry.replace("triton.runtime.driver:_create_driver", _triton_driver, _NO_GPU)
    registry.wrap("importlib.machinery:ExtensionFileLoader.exec_module", load_extension, _NO_GPU)
    for name in _CAPTURABLE.split():
        registry.wrap(
            f"torch.optim.{name}:_get_capturable_supported_devices",
            lambda original, *args, **kwargs: [*original(*args, **kwargs), "cpu"],
            "`capturable=True` asks for a GPU, and computes nothing that needs one",
            optional=True,
        )


def leave_out(arguments: Iterable[Any]) -> None:
    """The results come from the other tensors by ordinary operators, which hand on their facts."""
    if not torch_private.is_dispatch_observed():
        raise NeedsGpu("a CUDA-only kernel is called in an operator that has no fake implementation")
    with torch_private.no_function_mode(), torch.no_grad():
        tensors = [tensor for tensor in taint.tensors_in(arguments) if tensor.numel()]
        results = [tensor for tensor in tensors if _is_result(tensor)]
        means = [tensor.float().mean() for tensor in tensors if not _is_result(tensor)] if results else []
        frequency = functools.reduce(torch.add, means, torch.ones(())).nan_to_num(1, 1, 1)
        for result in results:
            unversioned, facts = result.data, taint.facts(result)  # Autograd does not see a kernel write.
            if result.is_floating_point():
                positions = torch.arange(1, result.numel() + 1, dtype=torch.float32).view(result.shape)
                unversioned.copy_((positions * frequency).sin().abs())
            else:
                unversioned.zero_()  # The one index that is always in range.
            facts.bits |= taint.INVENTED
            facts.is_blank = not history.covers(result)


def _is_result(tensor: torch.Tensor) -> bool:
    facts = taint.facts(tensor)
    return facts.is_blank and not facts.is_state and not tensor.requires_grad


def _triton_driver() -> Any:
    from triton.backends.compiler import GPUTarget

    gpu = torch.cuda.get_device_properties(0)
    properties = {
        "multiprocessor_count": gpu.multi_processor_count,
        "max_shared_mem": 163 << 10,
        "max_num_regs": 1 << 16,
        "warpSize": 32,
    }
    return SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 10 * gpu.major + gpu.minor, 32),
        get_current_device=torch.cuda.current_device,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device("cuda", torch.cuda.current_device()),
        get_benchmarker=lambda: None,
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )
