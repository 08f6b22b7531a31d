"""What a program finds in place of GPUs, weights, CUDA-only packages and the outside world."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from ddplint.explore.protocol import Gap
from ddplint.patches import (
    compiling,
    flex_attention,
    fsdp,
    generation,
    gpus,
    hub,
    packages,
    parallelism,
    pretrained,
    saving,
    torch_private,
    trackers,
    weight_files,
    zero,
)


@dataclass
class Listener:
    """The stand-ins are installed before the libraries are imported, and so before any rank exists."""

    note: Callable[[Gap], None] = lambda gap: None
    refuse: Callable[[str], NoReturn] = sys.exit


listener = Listener()


def _note(message: str) -> None:
    listener.note(Gap("stand_in", message))


def _refuse(message: str) -> NoReturn:
    listener.refuse(message)


@functools.cache
def install(has_gpus: bool = False) -> None:
    hub.allow_reading()
    trackers.install()
    saving.install()
    parallelism.install(_refuse)
    compiling.install()
    torch_private.keep_compiler_unloaded()
    if not has_gpus:
        gpus.install()
        flex_attention.install()
        fsdp.install()
        zero.install()
        packages.install(_note)


def leave_weights_out() -> None:
    """Pretrained models are built from their configuration, and large tensors are not read from files."""
    weight_files.install()
    pretrained.install(_note, _refuse)
    generation.install(_note)
