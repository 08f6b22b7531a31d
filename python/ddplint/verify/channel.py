"""Messages between the ranks and those who watch them, over a torch store and no process group."""

from __future__ import annotations

import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

Message = dict[str, Any]
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02


def pauses() -> Iterator[None]:
    """For polling: sleeps between its items, briefly at first."""
    pause = _FIRST_PAUSE
    while True:
        yield
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)


class Channel:
    """A stream has one writer. A notice is written once, for everyone."""

    def __init__(self, store: Any) -> None:
        self.store = store
        self._sent: Counter[str] = Counter()
        self._read: Counter[str] = Counter()
        self._lock = threading.Lock()  # On a GPU, backward runs in a thread of its own.

    def post(self, stream: str, kind: str, **fields: Any) -> None:
        with self._lock:
            self.publish(f"{stream}/{self._sent[stream]}", {"kind": kind, **fields})
            self._sent[stream] += 1

    def read(self, stream: str) -> Iterator[Message]:
        while (message := self.look(f"{stream}/{self._read[stream]}")) is not None:
            self._read[stream] += 1
            yield message

    def publish(self, key: str, notice: Message) -> None:
        self.store.set(key, json.dumps(notice))

    def look(self, key: str) -> Message | None:
        return json.loads(self.store.get(key)) if self.store.check([key]) else None

    def wait_for(self, key: str) -> Message:
        """Has no deadline: the referee ends a run that stands still."""
        return next(notice for _ in pauses() if (notice := self.look(key)) is not None)
