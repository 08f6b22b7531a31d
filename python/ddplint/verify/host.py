"""Tells the referee what only a rank's parent can see: its death, its use of the CPU and its stack."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from pathlib import Path

from ddplint.host.job_output import output_tail
from ddplint.observe.sites import Frame
from ddplint.verify.channel import Channel
from ddplint.verify.places import describe_places

DUMP_SIGNAL = signal.SIGRTMIN + 3
"""Makes a rank write its stack, which faulthandler does even while C++ holds the interpreter."""
_SAMPLE_SECONDS = 0.25
_BUSY_SHARE = 0.05
"""The idle threads of Gloo and NCCL use less of a core than this."""
_OUTPUT_BYTES_SHOWN = 1500


def _process_status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on; none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []


class Host:
    def __init__(self, channel: Channel, ranks: dict[int, tuple[int, Path]]) -> None:
        """`ranks` gives each one's process id and the stem of its files."""
        self.channel, self.alive = channel, dict(ranks)
        self._cpu_seconds = dict.fromkeys(ranks, 0.0)
        self._sampled_at = time.monotonic()
        self._stacks_due: set[int] | None = None
        self._dumps: dict[int, str] = {}

    def look(self) -> None:
        for rank, (pid, stem) in list(self.alive.items()):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                del self.alive[rank]
                code = os.waitstatus_to_exitcode(ended[1])
                output = output_tail(Path(f"{stem}.log"), _OUTPUT_BYTES_SHOWN).strip()
                self._post(rank, "died", signal=max(-code, 0), status=max(code, 0), output=output)
        self._sample_cpu()
        self._send_stacks()

    def _post(self, rank: int, kind: str, **fields: object) -> None:
        self.channel.post(f"host{rank}", kind, **fields)

    def _claimant(self, rank: int) -> int | None:
        """The process that runs the rank's steps, which for a script may be a child of its command."""
        with contextlib.suppress(OSError, ValueError):
            return int(Path(f"{self.alive[rank][1]}.pid").read_text())
        return None

    def _sample_cpu(self) -> None:
        now = time.monotonic()
        if now - self._sampled_at < _SAMPLE_SECONDS:
            return
        for rank, (pid, _) in self.alive.items():
            status = _process_status(self._claimant(rank) or pid)
            seconds = sum(map(int, status[11:13])) / os.sysconf("SC_CLK_TCK")
            # On a crowded machine, a rank can be runnable and yet get little time.
            if status[:1] == ["R"] or seconds - self._cpu_seconds[rank] > _BUSY_SHARE * (
                now - self._sampled_at
            ):
                self._post(rank, "busy")
            self._cpu_seconds[rank] = seconds
        self._sampled_at = now

    def _send_stacks(self) -> None:
        if self._stacks_due is None:
            if wanted := self.channel.look("stacks"):
                self._stacks_due = self.alive.keys() & set(wanted["ranks"])
                for pid in filter(None, map(self._claimant, self._stacks_due)):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, DUMP_SIGNAL)
            return
        for rank in self._stacks_due & self.alive.keys():
            file = Path(f"{self.alive[rank][1]}.stack")
            dump = file.read_text(errors="replace") if file.exists() else ""
            if dump and dump == self._dumps.get(rank):  # It has stopped growing.
                frames = re.findall(r'File "(.*)", line (\d+)', dump)
                self._post(rank, "stack", places=describe_places(Frame(f, int(line)) for f, line in frames))
                self._stacks_due.discard(rank)
            self._dumps[rank] = dump
