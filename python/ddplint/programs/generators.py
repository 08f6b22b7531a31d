"""Saves the states of a job's own random generators, so that a step can be taken back."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch


def save_generators(objects: Iterable[Any]) -> dict[int, Callable[[], object]]:
    """For each generator among `objects`, by its id, a function that sets it back."""
    saved: dict[int, Callable[[], object]] = {}
    for each in objects:
        if type(each) is random.Random:
            saved[id(each)] = functools.partial(each.setstate, each.getstate())
        elif type(each) in (type(torch.default_generator), np.random.RandomState):
            saved[id(each)] = functools.partial(each.set_state, each.get_state())
        elif type(each) is np.random.Generator:
            saved[id(each)] = functools.partial(
                setattr, each.bit_generator, "state", each.bit_generator.state
            )
    return saved
