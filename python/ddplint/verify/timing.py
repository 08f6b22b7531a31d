"""Times a job's steps with and without find_unused_parameters."""

from __future__ import annotations

import time
from typing import Any

import torch
import torch.distributed as dist

from ddplint.programs.job import Step
from ddplint.programs.job_program import backward
from ddplint.programs.seeds import seed_everything
from ddplint.verify.wrappers import Wrappers

_BLOCKS = ("default", "find_unused_parameters", "find_unused_parameters", "default") * 2
"""In this order, a machine that slows down or speeds up favours neither."""
_WARM_UP_STEPS = 3
"""A new wrapper rebuilds its buckets in its second step."""


def time_settings(
    wrappers: Wrappers, wrapper: Any, step: Step, device: torch.device, steps: int
) -> dict[str, list[float]]:
    """Seconds for each step. The same position in both lists had the same seed."""
    seconds: dict[str, list[float]] = {setting: [] for setting in _BLOCKS}
    for setting in _BLOCKS:
        wrappers.wrap(wrapper, setting)
        for position in range(-_WARM_UP_STEPS, steps):
            seed_everything(len(seconds[setting]) * dist.get_world_size() + dist.get_rank())
            wrapper.zero_grad()
            start = time.perf_counter()
            backward(step(wrapper))
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            if position >= 0:
                seconds[setting].append(time.perf_counter() - start)
    return seconds
