"""One pass over a loader, or over whatever else a loop of the script iterates."""

from __future__ import annotations

import collections
import dis
import functools
import itertools
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal

import torch

from ddplint.explore.protocol import Gap, LoaderFacts, LoaderName, ShortEpoch
from ddplint.observe import outputs
from ddplint.observe.sites import Frame, Stack, is_user_code
from ddplint.observe.values import taint
from ddplint.patches.torch_private import unobserved
from ddplint.programs import batches, evaluations
from ddplint.programs.numbering import Numbering
from ddplint.programs.watched import Watch, watched

if TYPE_CHECKING:
    from ddplint.programs.loaders import Loaders

Kind = Literal["loader", "subclass", "loop", "range", "bar"]
"""`subclass` is a DataLoader with an `__iter__` of its own, and `bar` a library's loop under tqdm."""
IDLE_ROUND_OPERATIONS, IDLE_LOOP_OPERATIONS = 100, 20_000
"""A loop that neither trains nor communicates is cut short if its rounds and its whole cost more."""
RESIDUES = 7
"""Where the other ranks' lengths are unknown, a cut keeps this one's modulo so many steps."""
_serials = itertools.count()


class Epoch:
    def __init__(
        self, loaders: Loaders, name: LoaderName, real: int | None, source: Iterator[Any], kind: Kind
    ) -> None:
        self.name, self.real, self.kind, self.serial = name, real, kind, next(_serials)
        self.served, self.is_over = 0, False
        self.jumped = 0
        """How many items jumps have stood for, where only that ends it."""
        self.fed_by: Epoch | None = None
        """The loader's epoch from which this one takes its items, and which is cut in its place."""
        self.is_loader = kind in ("loader", "subclass")
        self.is_reused = False
        """A subclass serves several epochs of its own from it."""
        self._loaders, self._source, self._rest = loaders, source, source
        self.numbering = source if isinstance(source, Numbering) else None
        self._stop_at: int | None = None
        self.is_evaluation, self._is_stream = False, real is None
        self._work = 0, 0, 0
        loaders.open[self.serial] = self

    def __iter__(self) -> Epoch:
        return self

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        length = self.limit if self.is_loader else self.real
        return len(self._source) if length is None else length  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    @property
    def limit(self) -> int | None:
        """How many items it will serve in all, if that is known."""
        return None if self.real is None else self._loaders.short_length(self.name, self.real)

    @property
    def remaining(self) -> int:
        is_numbered = self.kind == "range"  # A jump moves its number.
        left = max((self.real or 0) - self.served - self.jumped, 0)
        return operator.length_hint(self._source) if is_numbered else left

    def __next__(self) -> Any:
        loaders = self._loaders
        is_training = torch.is_grad_enabled() and loaders.program.is_training
        if self.served in (1, 2) and not self.fed_by:
            self._skip_idle_work()
        try:
            with loaders.fetching_from(self):
                item = self._fetch(is_training, sys._getframe(1))
        except StopIteration:
            self.is_over = True
            if self.real is None:
                loaders.streamed[self.name] = self.served
            raise
        self.served += 1
        self.is_over = self.served == self._stop_at
        if self.numbering and self.fed_by and self.fed_by.is_near_cut and self.kind == "loop":
            item = _standing_for_rest(self.fed_by, self.numbering.numbers.start, *item)
        if is_training and not self.is_reused:
            loaders.note_fetch(self)
        with unobserved():
            for found in outputs.find(item) if self.is_loader else ():
                taint.add(found.tensor, taint.DATA | taint.LOCAL)
        return item

    def _fetch(self, is_training: bool, caller: FrameType) -> Any:
        if self.is_reused:
            return next(self._source)
        if not self.served:
            first = next(self._source)  # Only now is it known whether another epoch feeds this one.
            self._rest = itertools.chain([first], self._source)
            if self.is_loader and not self.fed_by:
                self._plan_loader(is_training, _expects_more(caller))
        elif not self.is_loader or self.fed_by:
            self._shorten_loop()
        is_jumped_over = self.jumped and self.served + self.jumped >= (self.real or sys.maxsize)
        is_cut = is_jumped_over or (self._stop_at is not None and self.served >= self._stop_at)
        if is_cut and not _expects_more(caller):
            raise StopIteration
        is_last_kept = self.is_evaluation and self.served + 1 == self._stop_at and not _expects_more(caller)
        if is_last_kept and self.served and self.real:
            if evaluations.go_to_last_batch(self._source, self.real):
                return next(self._source)
            if self._is_stream and self._loaders.evaluations.may_read_whole(self.name):
                self._pass_over(self.real - self.served - 1)
        return next(self._rest)

    @property
    def is_in_last_round(self) -> bool:
        """Of an evaluation that is cut short."""
        return self.is_evaluation and self.served == self._stop_at != self.real

    @property
    def is_near_cut(self) -> bool:
        """Also in the round before, which shows the tests that the last round's answers pass over."""
        return (
            self.is_evaluation
            and self._stop_at in (self.served, self.served + 1)
            and self._stop_at != self.real
        )

    def left_out(self, start: int = 0) -> range:
        """The numbers of the rounds after the cut, if the first had that number."""
        # A stream that is too long to count is taken to end where the counting did.
        return range(start + (self._stop_at or 0), start + (self.real or batches.MAX_COUNTED))

    def answering_for(self, values: Sequence[int]) -> Watch:
        """For a number with these values in the rounds left out. A script may keep it, so it has no epoch."""
        cuts = self._loaders.evaluations
        stands_in = functools.partial(cuts.note_test, self.name, self.is_in_last_round)
        watch = Watch(stands_for=values, stands_in=stands_in)
        if self.real is None:
            return replace(watch, on_later=functools.partial(cuts.note_later_test, self.name, values[-1]))
        return watch

    def doubt_cut(self) -> None:
        self._loaders.evaluations.doubt(self.name)

    def count(self, taken_ahead: int = 0) -> None:
        """Learn how long a stream is, without using it up."""
        self.real = self._loaders.count(self.name, self._rest, self.served + taken_ahead)

    def _plan_loader(self, is_training: bool, is_pulled: bool) -> None:
        loaders = self._loaders
        short = loaders.shortening.get(self.name)
        if not loaders.program.is_training and not short:
            return  # Before the wrap a loader prepares something, such as features or statistics.
        seen: list[Any] = []
        is_new, is_all = is_training and self.name not in loaders.facts, False
        if is_new and (not short or short.odd_batches or not self.real):
            seen, is_all = batches.look_ahead(self._rest, loaders.observer)
            self.real = len(seen) if is_all else self.real
        if self.real is None and (is_new or loaders.shortening or not is_training):
            self.count(len(seen))
        if is_new:
            with loaders.loading_every_sample():
                goes_on = not (is_all or short) and loaders.observer.is_exploring
                look = batches.look_further(seen, self._rest) if goes_on else batches.look_through(seen)
            facts = loaders.facts[self.name] = LoaderFacts(self.real, look.odd_positions, is_pulled=is_pulled)
            facts.is_uncounted = self.real is None
            facts.batches_seen = None if short or look.batches == self.real else look.batches
        self._stop_at = loaders.cut_at(self.name, self.real)
        self.is_evaluation = not (is_training or short)
        if self.is_evaluation:
            loaders.note_evaluation(self)
        if self.is_evaluation and self.real is not None:
            loaders.evaluations.note(self.name, self.real, self._stop_at or self.real)
        if short and (self._stop_at or 0) < (self.real or sys.maxsize):
            self._bring_odd_batches_forward(seen, short)
        self._rest = itertools.chain(seen, _load(loaders, self.name, self._rest, len(seen), self.real))

    def _bring_odd_batches_forward(self, seen: list[Any], short: ShortEpoch) -> None:
        """Each goes last in a step, where DDP reduces. All ranks move the same positions."""
        if not (seen and short.odd_batches):
            return
        seen += itertools.islice(self._rest, max((self._stop_at or 0) - len(seen), 0))
        taken = len(seen)
        for step, position in enumerate(short.odd_batches, 2):
            if (slot := step * short.batches_per_step - 1) >= len(seen):
                return
            if position < len(seen):
                seen[slot], seen[position] = seen[position], seen[slot]
                continue
            with self._loaders.loading_every_sample():
                self._pass_over(position - taken)
                seen[slot], taken = next(self._rest, seen[slot]), position + 1

    def _shorten_loop(self) -> None:
        short = self._loaders.shortening.get(self.name)
        if not short or self._stop_at is not None:
            return
        depth = short.batches_per_step
        if self.fed_by:
            if self.served > (self.fed_by._stop_at or depth * RESIDUES):  # It goes round and round a loader.
                left = max((self._loaders.count(self.name, self._rest, self.served) or 0) - self.served, 0)
                self._stop_at = self.served + left % (depth * RESIDUES)
        elif self.served == depth and self.real is not None:
            self._pass_over(self.real - (self.limit or 0))  # The last items keep their numbers.
        elif self.served == depth:
            self.count()
            self._stop_at = self._loaders.cut_at(self.name, self.real)

    def _pass_over(self, count: int) -> None:
        if self.kind == "range" and self.numbering:
            self.numbering.value += count * self.numbering.numbers.step
        else:
            with unobserved():
                collections.deque(itertools.islice(self._rest, count), maxlen=0)

    def _skip_idle_work(self) -> None:
        """As of a preview's thousand denoising steps. The second round stands for those that follow."""
        loaders, observer = self._loaders, self._loaders.observer
        before, self._work = self._work, (observer.operations, observer.collectives, loaders.backwards)
        if self.served == 1 or self.real is None or before[1:] != self._work[1:] or loaders.fetching:
            return
        cost, left = self._work[0] - before[0], (self._stop_at or self.real) - self.served
        is_aside = not torch.is_grad_enabled() or (loaders.backwards and self.name not in loaders.trained_on)
        if is_aside and cost >= IDLE_ROUND_OPERATIONS and cost * left > IDLE_LOOP_OPERATIONS and left > 3:
            if (kept := loaders.evaluations.kept(self.real, least=1, residues=2)) >= left:
                return
            loaders.evaluations.note(self.name, self.real, self.served + kept)
            if self.is_loader:
                self._stop_at = self.served + kept
            else:
                self._pass_over(left - kept)
            message = "most rounds of a loop that neither trains nor communicates were left out"
            observer.note(Gap("stand_in", message, Stack((Frame(*self.name[:2]),))))


def _standing_for_rest(loader: Epoch, start: int, index: int, batch: Any) -> tuple[int, Any]:
    """So `if (index + 1) % 100 == 0` is taken once, even in an evaluation that is cut to 8 batches."""
    watch = replace(loader.answering_for(loader.left_out(start)), counts=True, gives_way=True)
    return watched(index, watch), batch


def _load(
    loaders: Loaders, name: LoaderName, source: Iterator[Any], loaded: int, real: int | None
) -> Iterator[Any]:
    costly, observer = loaders.costly_batches, loaders.observer
    while real is None or name not in costly:
        start = observer.operations
        try:
            batch = next(source)
        except StopIteration:
            return
        if observer.operations - start > batches.COSTLY_BATCH_OPERATIONS:
            costly[name] = batches.copy(batch)
            observer.note(batches.REUSED)
        loaded += 1
        yield batch
    yield from (batches.copy(costly[name]) for _ in range(loaded, real))


def _expects_more(caller: FrameType) -> bool:
    """Whether the script calls `next` itself, and so may count on the loader's real length."""
    code = caller.f_code
    return is_user_code(code.co_filename) and dis.opname[code.co_code[caller.f_lasti]].endswith("CALL")
