"""A fork has none of its parent's threads. This keeps their queues from blocking it for ever."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path
from typing import Any

from ddplint.patches import registry


def install() -> None:
    for name, wrapper in (("put", _put), ("get", _get), ("join", _join)):
        registry.wrap(f"queue:Queue.{name}", wrapper, "the thread at its other end may be gone")


def has_message_queue_threads() -> bool:
    """ZeroMQ's sockets are served by native threads, for which there is no such help."""
    return "zmq" in sys.modules and any(
        path.read_text().startswith("ZMQbg") for path in Path("/proc/self/task").glob("*/comm")
    )


def _note(line: Any, role: str) -> None:
    if threading.current_thread() is not threading.main_thread():
        vars(line)[f"ddplint_{role}"] = os.getpid()


def _is_lost(line: Any, role: str) -> bool:
    return vars(line).get(f"ddplint_{role}", os.getpid()) != os.getpid()


def _join(join: Any, line: Any) -> None:
    if not _is_lost(line, "consumer"):
        join(line)


def _put(put: Any, line: Any, *args: Any, **kwargs: Any) -> None:
    _note(line, "producer")
    if not (_is_lost(line, "consumer") and line.full()):
        put(line, *args, **kwargs)


def _get(get: Any, line: Any, *args: Any, **kwargs: Any) -> Any:
    _note(line, "consumer")
    if not (_is_lost(line, "producer") and line.empty() and hasattr(line, "ddplint_last")):
        line.ddplint_last = item = get(line, *args, **kwargs)
        return item
    return line.ddplint_last  # A prefetcher's last batch serves again.
