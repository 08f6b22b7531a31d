"""Keeps the line trace out of capture's own work, where it would double the cost of each operator."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from ddplint.patches import registry

_BUSY_WITH_EVERY_PARAMETER = (
    "torch.nn.utils.clip_grad:_get_total_norm",
    "torch.nn.utils.clip_grad:_clip_grads_with_norm_",
    *(
        f"torch.distributed.fsdp._fully_shard._fsdp_param_group:FSDPParamGroup.{name}"
        for name in ("pre_forward", "post_forward", "pre_backward", "post_backward")
    ),
)
"""These of torch's run none of the job's code either."""

if sys.version_info >= (3, 11):
    # `sys.settrace` will not do: from Python 3.12 it instruments all running code anew.
    _thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
    _on_thread = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
    _suspend = _on_thread(("PyThreadState_EnterTracing", ctypes.pythonapi))
    _resume = _on_thread(("PyThreadState_LeaveTracing", ctypes.pythonapi))

    def untraced(function: Callable[..., Any], *args: Any) -> Any:
        thread = _thread()
        _suspend(thread)
        try:
            return function(*args)
        finally:
            _resume(thread)

else:

    def untraced(function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


def leave_busy_functions_untraced() -> None:
    def run(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return untraced(functools.partial(function, *args, **kwargs))

    for name in _BUSY_WITH_EVERY_PARAMETER:
        registry.wrap(name, run, "the trace would double its cost", optional=True)
