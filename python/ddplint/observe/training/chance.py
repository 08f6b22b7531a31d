"""Notices shuffles and seeding, which tell a shuffle that repeats from an order that is meant to."""

from __future__ import annotations

from typing import Any

from ddplint.observe.sites import Stack, here, is_importing_library
from ddplint.patches import registry

_SHUFFLES = (
    "random:shuffle", "random:sample", "random:Random.shuffle", "random:Random.sample",
    "torch.utils.data:random_split",
    *(
        f"numpy.random:{owner}{name}"
        for owner in ("", "Generator.", "RandomState.")
        for name in ("shuffle", "permutation")
    ),
)  # fmt: skip
_SEEDERS = ("random:seed", "numpy.random:seed", "numpy.random:default_rng", "torch:manual_seed")
_TORCH_PICKS = {"multinomial", "randint"}


class Chance:
    def __init__(self) -> None:
        self.shuffles = 0
        self.picks = 0
        """Draws of indices, which may as well make up a sample as choose one."""
        self.shuffled_at: Stack | None = None
        self.seeded_at: Stack | None = None

    def install(self) -> None:
        for name in _SHUFFLES:
            registry.wrap(name, self._shuffle, "a shuffled order should change with the epoch")
        for name in _SEEDERS:
            registry.wrap(name, self._seed, "the line that makes the ranks draw alike")

    def note_call(self, name: str) -> None:
        """Of a torch function."""
        if name == "randperm":
            self._note_shuffle()
        elif name in _TORCH_PICKS:
            self.picks += 1

    def _note_shuffle(self) -> None:
        self.shuffles += 1
        self.shuffled_at = here()

    def _shuffle(self, shuffle: Any, *args: Any, **kwargs: Any) -> Any:
        self._note_shuffle()
        return shuffle(*args, **kwargs)

    def _seed(self, seed: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_importing_library():
            self.seeded_at = here()
        return seed(*args, **kwargs)
