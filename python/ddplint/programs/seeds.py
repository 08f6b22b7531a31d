"""The global generators of a script, which seeds them or not as it likes."""

from __future__ import annotations

import random
import zlib

import numpy as np
import torch

from ddplint.patches.torch_private import unobserved


def random_states() -> list[int]:
    with unobserved():
        states = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    return [zlib.crc32(repr(state).encode()) for state in states]


def reseed(salt: int, unless_changed_from: list[int] | None = None) -> None:
    """Generators that are equal on two ranks stay equal if their salts are."""
    seeders = (random.seed, np.random.seed, torch.default_generator.manual_seed)
    for position, state in enumerate(random_states()):
        if unless_changed_from is None or unless_changed_from[position] == state:
            seeders[position]((state + salt) % 2**32)
