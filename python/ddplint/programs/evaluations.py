"""How many rounds are run of a loop that does not train, such as a validation.

Each rank decides alone. It keeps its length modulo a small number, so ranks that differ mostly still do.
Where they do not, the explorer starts them again with one of the lengths among `longer`.
Where the script raises after a cut, or the cut is in doubt, it gives a `longest_whole` that covers the loop.
If that is too costly, a doubt may still be settled by a `shortest_cut` of more rounds.
"""

from __future__ import annotations

import collections
import itertools
from typing import Any

from ddplint.explore.protocol import LoaderName, Rounds
from ddplint.patches import torch_private

WHOLE, WHOLE_IF_SMALL = 64, 256
"""Before epochs are shortened, so many batches are all run. A small model has no hollow weights."""
KEPT, KEPT_IN_SHORT_EPOCH = 8, 2
RESIDUES, RESIDUES_IN_SHORT_EPOCH = 8, 4
MAX_PASSED_OVER = 10_000
"""Batches. A sampler takes too long to list more."""
MAX_TIMES_COUNTED = 1000
"""No evaluation is so much longer than its counted part. A limit such as 10**9 means that there is none."""


class Evaluations:
    def __init__(self) -> None:
        self.longer: tuple[int, ...] = ()
        self.longest_whole = self.shortest_cut = 0
        self._rounds: dict[LoaderName, Rounds] = {}
        self._read_whole: set[LoaderName] = set()
        self._tests: dict[LoaderName, set[tuple[bool, float]]] = collections.defaultdict(set)
        self._doubted: dict[LoaderName, None] = {}

    def kept(self, real: int, least: int, residues: int) -> int:
        if real <= self.longest_whole:
            return real
        return min(real, max(least, self.shortest_cut) + real % residues + (real in self.longer))

    def in_short_epoch(self, real: int) -> int:
        return self.kept(real, KEPT_IN_SHORT_EPOCH, RESIDUES_IN_SHORT_EPOCH)

    def in_whole_epoch(self, real: int | None, is_small: bool) -> int:
        if real is None:
            return KEPT
        return real if real <= (WHOLE_IF_SMALL if is_small else WHOLE) else self.kept(real, KEPT, RESIDUES)

    def may_read_whole(self, name: LoaderName) -> bool:
        """A stream shows its last batch only after all the others, which is too dear for every epoch."""
        is_first = name not in self._read_whole
        self._read_whole.add(name)
        return is_first

    def note(self, name: LoaderName, real: int, kept: int) -> None:
        self._rounds[name] = Rounds(real, kept)

    def note_test(self, name: LoaderName, is_last_round: bool, is_limit: bool, number: float) -> bool:
        """Of one that singles out rounds that are left out. Returns whether to answer for those."""
        tests = self._tests[name]
        tests.add((is_limit, number))
        # A limit is answered as the real last round would, which can hide any other test.
        if len(tests) > 1 and any(is_limit for is_limit, _ in tests):
            self.doubt(name)
        return is_last_round

    def note_later_test(self, name: LoaderName, last_counted: int, number: float) -> None:
        """A stream may go on past where the counting ended."""
        if number <= last_counted * MAX_TIMES_COUNTED:
            self.doubt(name)

    def doubt(self, name: LoaderName) -> None:
        self._doubted[name] = None

    def take(self) -> tuple[dict[LoaderName, Rounds], tuple[LoaderName, ...]]:
        """Those of this step, and which of them are in doubt."""
        taken = self._rounds, tuple(self._doubted)
        self._rounds, self._doubted = {}, {}
        self._tests.clear()
        return taken


def go_to_last_batch(source: Any, real: int) -> bool:
    """It can be smaller than the others, and on some ranks only. False if it is out of reach."""
    loaded = torch_private.batches_loaded(source)
    if loaded is None or not 0 < real - loaded <= MAX_PASSED_OVER:
        return False
    collections.deque(itertools.islice(torch_private.sampler_of(source), real - loaded - 1), maxlen=0)
    return True
