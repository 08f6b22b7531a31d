"""The log of what can vary in a step: its random draws, and the lines that read varying values."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator

import torch

from ddplint.explore.protocol import Decision, Draw, Plan, Steer
from ddplint.observe.sites import Frame, here, is_user_code
from ddplint.observe.values import history, taint
from ddplint.programs.watched import Watch

MAX_STEERED_CALLS = 512
"""Past this a site draws freely again, so that rejection sampling ends."""
MAX_THRESHOLDS = 64
MAX_DRAWS_APART, MAX_CHOICES_FOR_BATCH = 4, 8
_unpatched_random = random.Random.random


class Variation:
    def __init__(self, depends_on_rank: Callable[[], None]) -> None:
        self.depends_on_rank = depends_on_rank
        self.in_step = False
        self.awaits_update = False
        """A backward has ended, and neither an update nor a forward has followed it."""
        self.forwards = self.drawn = self.decided = 0
        self.own_generators: set[int] = set()
        self.plan = Plan()
        self.draws: dict[Frame, Draw] = {}
        self.decisions: dict[Frame, Decision] = {}
        self.invented_read: Frame | None = None
        """Where Python last learned a made-up value in this step."""
        self._calls: dict[Frame, int] = {}
        self._bits: dict[Frame, int] = {}
        self._sites: dict[int, Frame] = {}
        self._private = random.Random(0)

    def begin_step(self, plan: Plan) -> None:
        self.in_step, self.plan = True, plan
        self.draws, self.decisions, self._calls, self.invented_read = {}, {}, {}, None

    def use_own_generator(self, generator: object) -> None:
        """Only a second rank shows whether it is seeded alike, and its state outlives the step."""
        self.own_generators.add(id(generator))
        self.depends_on_rank()

    def draw(self, size: int, stream: Callable[[], int], values: int = 0) -> tuple[Draw, Steer | None]:
        """Log a draw at the caller's line; the second result says where to steer it."""
        site = here(1).site
        self.drawn += 1
        if site not in self.draws:
            self.draws[site] = Draw(here(), stream(), values=values)
        draw = self.draws[site]
        draw.size = max(draw.size, size)
        self._calls[site] = self._calls.get(site, 0) + 1
        if site in self.plan.steers:  # Ranks that draw alike must be steered to the same values.
            self._private.seed(history.mix(draw.stream, site.line, self._calls[site]))
        return draw, self.plan.steers.get(site) if self._calls[site] <= MAX_STEERED_CALLS else None

    def quantile(self, steer: Steer) -> float:
        # The margins keep rounding from carrying the value over a threshold.
        return steer.low + (steer.high - steer.low) * (0.05 + 0.9 * _unpatched_random(self._private))

    def bit(self, draw: Draw) -> int:
        bit = self._bits.setdefault(draw.stack.site, taint.FIRST_DRAW << len(self._bits))
        self._sites[bit] = draw.stack.site
        return bit

    def _draws_in(self, bits: int) -> Iterator[Draw]:
        bits &= -taint.FIRST_DRAW
        while lowest := bits & -bits:
            bits ^= lowest
            if (site := self._sites.get(lowest)) in self.draws:
                yield self.draws[site]

    def watch_draw(self, draw: Draw, scale: float = 1, offset: float = 0) -> Watch:
        def note(quantile: float) -> None:
            if 0 < quantile < 1 and len(draw.thresholds) < MAX_THRESHOLDS:
                draw.thresholds.add(quantile)

        def decide(outcome: bool) -> None:
            self.decide("chance", outcome).note_draw(draw)

        return Watch(note, decide, scale, offset, draw.values > 0)

    def decide(self, source: str, outcome: bool | None = None) -> Decision:
        site = here(1).site
        self.decided += 1
        if site not in self.decisions:
            self.decisions[site] = Decision(here(), source)
        if outcome is not None:
            self.decisions[site].outcomes.add(outcome)
        return self.decisions[site]

    @contextlib.contextmanager
    def making_batch(self) -> Iterator[None]:
        """A site that draws for each sample is an augmentation. One that picks a task draws once."""
        before, forwards = dict(self._calls), self.forwards
        yield
        for site, calls in self._calls.items() if self.forwards == forwards else ():
            if calls - before.get(site, 0) > MAX_CHOICES_FOR_BATCH:
                self.draws[site].escapes = self.draws[site].blended_escapes = 0

    def escape(self, bits: int, values_read: int = 1, dtype: torch.dtype = torch.bool) -> Decision | None:
        """Python learns something about a tensor whose taint is `bits`."""
        if not self.in_step:
            return None
        # A made-up number, such as a loss that is logged, does not follow the draws that went into it.
        draws = [] if bits & taint.INVENTED and dtype.is_floating_point else list(self._draws_in(bits))
        for draw in draws:
            draw.escapes += values_read
            draw.blended_escapes += values_read * (len(draws) > MAX_DRAWS_APART and dtype is not torch.bool)
            draw.via_data |= bool(bits & taint.DATA)
        if bits & (taint.DATA | taint.INVENTED | taint.GRADIENT):
            decision = self.decide("data")
            decision.is_only_measured &= dtype.is_floating_point
            if bits & taint.INVENTED:
                self.invented_read = decision.stack.site
            return decision
        if bits >= taint.FIRST_DRAW:
            decision = self.decide("chance")
            for draw in draws:
                decision.note_draw(draw)
            return decision
        return self.decide("step") if bits & taint.COUNTER else None

    def compare_invented(self, outcome: bool) -> None:
        self.decide("data", outcome).invented = True

    def test_number(self, outcome: bool, margin: float) -> bool:
        """A number that came from data is tested against a limit. Only a guard of the update is logged."""
        if self.awaits_update and is_user_code(here(1).site.file):
            return self.truth(taint.DATA, outcome, history.of_constant(margin))
        return outcome

    def truth(self, bits: int, outcome: bool, subject: int | None = None) -> bool:
        """Log `bool(tensor)`, and give the answer that the plan asks for."""
        decision = self.escape(bits)
        if decision is None:
            return outcome
        if decision.subject is None and subject is not None:
            decision.subject, decision.guards_update = subject, self.awaits_update
        outcome = self.plan.forced.get(decision.stack.site, outcome)
        decision.outcomes.add(outcome)
        decision.invented |= bool(bits & taint.INVENTED)
        decision.forcible |= bool(bits & taint.DATA)
        return outcome
