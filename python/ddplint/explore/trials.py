"""Chooses the alternatives to try for a step: values that its random sources can really return."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ddplint.explore.protocol import MAX_STEERED_ELEMENTS, Draw, DrawSource, Plan, Record, Steer
from ddplint.observe.sites import Frame

EDGE = 2.0**-24
LOW, HIGH = Steer(0, EDGE), Steer(1 - EDGE, 1)
MAX_SIZE_AT_EXTREME = 8
"""More values than this never all lie at one end, unless each is used on its own."""
MIN_JOINT_PROBABILITY = 1e-6
MAX_VALUES_LISTED = 32
MAX_SITES_PAIRED = 4


@dataclass(frozen=True)
class Source:
    """A site that draws, and the ranks on which it is steered together."""

    site: Frame
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class Trial:
    steers: tuple[tuple[Source, Steer], ...] = ()
    sample: int = 0
    forced: tuple[tuple[Source, bool], ...] = ()

    def plan(self, rank: int, skipped_steps: int = 0) -> Plan:
        return Plan(
            self.sample,
            skipped_steps,
            {source.site: steer for source, steer in self.steers if rank in source.ranks},
            {source.site: outcome for source, outcome in self.forced if rank in source.ranks},
        )


def sources(records: list[Record], kind: DrawSource = "chance") -> dict[Source, Draw]:
    """The draws whose values reach Python. Ranks that share a stream are steered as one."""
    found = {}
    for rank, record in enumerate(records):
        for site, draw in record.draws.items():
            twins = [other.draws.get(site) for other in records]
            ranks = tuple(index for index, twin in enumerate(twins) if twin and twin.stream == draw.stream)
            if (
                draw.source == kind
                and draw.escapes
                and rank == ranks[0]
                and draw.size <= MAX_STEERED_ELEMENTS
            ):
                found[Source(site, ranks)] = draw
    return found


def _can_be_extreme(draw: Draw) -> bool:
    if draw.escapes >= draw.size and not draw.via_data:
        return draw.bounded or draw.size == 1
    return draw.size <= (MAX_SIZE_AT_EXTREME if draw.bounded else 1)


def steers(draw: Draw) -> Iterator[Steer]:
    yield from ends(draw)
    yield from ranges(draw)


def ends(draw: Draw) -> list[Steer]:
    return [end._replace(first_only=not _can_be_extreme(draw)) for end in (LOW, HIGH)]


def ranges(draw: Draw) -> Iterator[Steer]:
    """Between the thresholds that it is compared with."""
    extreme = _can_be_extreme(draw)
    edges = set(draw.thresholds)
    if draw.size == 1 and draw.values <= MAX_VALUES_LISTED:
        edges |= {value / draw.values for value in range(1, draw.values)}
    for low, high in itertools.pairwise(sorted({0, *edges, 1})) if edges else ():
        if high - low > EDGE:
            yield Steer(low, high, not extreme and (high - low) ** draw.size < MIN_JOINT_PROBABILITY)


def extremes(draws: dict[Source, Draw]) -> Iterator[Trial]:
    """Every source low, then every source high."""
    for end in (LOW, HIGH):
        together = tuple((source, end) for source, draw in draws.items() if _can_be_extreme(draw))
        if len(together) > 1:
            yield Trial(together)


def pairs(draws: dict[Source, Draw]) -> Iterator[Trial]:
    """Two sources at their ends, for what needs two rare events at once."""
    chances = [source for source, draw in draws.items() if _can_be_extreme(draw) and not draw.via_data]
    if len(chances) <= MAX_SITES_PAIRED:
        for first, second in itertools.combinations(chances, 2):
            for ends in itertools.product((LOW, HIGH), repeat=2):
                yield Trial(tuple(zip((first, second), ends, strict=True)))
