"""Tells from the kernel's view of their threads when this process's descendants can no longer go on.

A deadline would take a slow machine for a hang. A thread that only lacks a core is runnable, not asleep, so
load can delay this answer but cannot change it.
"""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

import psutil

LOOK_SECONDS = 0.04
STILL_LOOKS = 8
# This limit only ends a script that computes for ever.
LIMIT_SECONDS = 1800
# Gloo's network thread wakes every few milliseconds, with or without a message.
POLLER = "gloo_tcp_loop"


class Thread(NamedTuple):
    polls: bool
    blocked: bool
    sleeps: int  # How often it has given up its core.


def threads_of(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            status = dict(line.split(":", 1) for line in (task / "status").read_text().splitlines())
            blocked = status["State"].split()[0] in "SZ" and "nanosleep" not in (task / "wchan").read_text()
            sleeps = int(status["voluntary_ctxt_switches"])
            yield task.name, Thread(status["Name"].strip() == POLLER, blocked, sleeps)


def look(processes):
    """Every thread by its id, or None as soon as one is found at work."""
    threads = {}
    for process in processes:
        for name, thread in threads_of(process):
            if not (thread.blocked or thread.polls):
                return None
            threads[name] = thread
    return threads


def stays_still(processes, patience):
    """Whether no thread wakes while the pollers have time to deliver all that was sent."""
    before, looks = look(processes), 0
    while before is not None and looks < patience * STILL_LOOKS:
        time.sleep(LOOK_SECONDS)
        now = look(processes)
        if now is None or now.keys() != before.keys():
            return False
        if any(now[name] != thread for name, thread in before.items() if not thread.polls):
            return False
        if all(thread.blocked or thread.sleeps > before[name].sleeps for name, thread in now.items()):
            before, looks = now, looks + 1
    return before is not None


def wait_until_still(all_ended, patience=1):
    deadline = time.monotonic() + LIMIT_SECONDS
    known = psutil.Process().children(recursive=True)
    while not all_ended():
        if stays_still(known, patience):
            # Listing the descendants is costly, so new ones are looked for only now.
            known, watched = psutil.Process().children(recursive=True), known
            if set(known) == set(watched):
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"the ranks still run after {LIMIT_SECONDS} s")
        time.sleep(LOOK_SECONDS)
