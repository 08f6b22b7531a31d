"""What the launcher tells each Python process of the command."""

from __future__ import annotations

import dataclasses
import fcntl
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ddplint.host import standby

VARIABLE = "DDPLINT_SCRIPT"


@dataclasses.dataclass(frozen=True)
class Settings:
    stem: str
    gpus: int
    first_deadline: float
    hollow: bool
    overlay: str
    process_class: str = "ddplint.observe.script_rank:RecordedScript"
    """Each process makes one from these settings, and calls its `finish` when the program has ended."""

    @property
    def deadline(self) -> float:
        return standby.postponed(self.first_deadline)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Those that make a Python process attach itself."""
        path = os.path.dirname(sys.executable), environment.get("PATH")
        return {
            VARIABLE: json.dumps(dataclasses.asdict(self)),
            # The sandbox puts it first on the PYTHONPATH of every program that is started.
            "DDPLINT_HOOK": str(Path(__file__).with_name("hook")),
            "PATH": os.pathsep.join(filter(None, path)),
            # Neither CUDA nor a thread pool survives a fork, and compiled code would hide its calls.
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "1",
            "TOKENIZERS_PARALLELISM": "false",
            "TORCHDYNAMO_DISABLE": "1",
            "PYTHONUNBUFFERED": "1",
        }

    @staticmethod
    def inherited() -> Settings:
        return Settings(**json.loads(os.environ[VARIABLE]))

    def file(self, suffix: str) -> Path:
        return Path(self.stem).with_suffix(suffix)

    def note_alive(self) -> None:
        """Lasts until this process ends."""
        fcntl.flock(os.open(self.file(".alive"), os.O_RDONLY | os.O_CREAT), fcntl.LOCK_SH)

    def is_any_alive(self) -> bool:
        with self.file(".alive").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
