"""Keeps the line trace out of capture's own work, where it would double the cost of each operator."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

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
