"""The global generators: Python's, NumPy's, torch's and that of the made-up GPU."""

from __future__ import annotations

import random
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ddplint.patches.torch_private import unobserved
from ddplint.world.devices import devices

# Taken before anything is patched, since a job's own seeding is watched.
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_SEEDERS: tuple[Callable[[int], Any], ...] = (
    random.seed,
    np.random.seed,
    torch.default_generator.manual_seed,
    devices.seed,
)


def seed_everything(seed: int) -> None:
    with unobserved():
        for seeder in _SEEDERS:
            seeder(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)


def random_states() -> list[int]:
    with unobserved():
        of_torch = (
            generator.get_state().numpy() for generator in (torch.default_generator, devices.generator)
        )
        return list(map(zlib.crc32, (repr(random.getstate()).encode(), np.random.get_state()[1], *of_torch)))


def reseed(salt: int, unless_changed_from: list[int] | None = None) -> None:
    """Generators that are equal on two ranks stay equal if their salts are."""
    for position, state in enumerate(random_states()):
        if unless_changed_from is None or unless_changed_from[position] == state:
            _SEEDERS[position]((state + salt) % 2**32)


def swap_states(states: Any) -> Any:
    """Give the host's generators those that an earlier call returned, if any, and return theirs."""
    with unobserved():
        before = random.getstate(), np.random.get_state(), torch.default_generator.get_state()
        if states:
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.default_generator.set_state(states[2])
        return before
