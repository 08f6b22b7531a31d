"""Composes random jobs. Job `index` of a seed is the same however many are asked for."""

import itertools
import random

from differential import pieces
from differential.job import Block, Job, runs_without_ddp

SCRIPTED_SHARE = 0.15
# This share of the jobs is made of pieces that are each harmless, so that false alarms have room to show.
CAUTIOUS_SHARE = 0.42
GROUP_SHARE = 0.4
SHARED_LAYER_SHARE = 0.25
MAX_DEPTH = 2


class Composer:
    def __init__(self, rng):
        self.rng = rng
        self.scripted = rng.random() < SCRIPTED_SHARE
        self.cautious = rng.random() < CAUTIOUS_SHARE
        self.numbers = itertools.count()
        self.layers = 0

    def pick(self, table, in_checkpoint=False):
        allowed = {
            name: piece.weight
            for name, piece in table.items()
            if (piece.scripts or not self.scripted)
            and not (piece.risky and self.cautious)
            and (not in_checkpoint or piece.replays)
        }
        return self.rng.choices(list(allowed), list(allowed.values()))[0]

    def layer(self):
        if self.layers and self.rng.random() < SHARED_LAYER_SHARE:
            return self.rng.randrange(self.layers)
        self.layers += 1
        return self.layers - 1

    def block(self, depth=0, in_checkpoint=False):
        number = next(self.numbers)
        if depth == MAX_DEPTH or self.rng.random() >= GROUP_SHARE:
            return Block(self.pick(pieces.LEAVES, in_checkpoint), number, self.layer())
        kind = self.pick(pieces.GROUPS, in_checkpoint)
        code = pieces.GROUPS[kind].code
        condition = self.pick(pieces.CONDITIONS, in_checkpoint) if "$condition" in code else None
        inside = in_checkpoint or "checkpoint(" in code
        children = tuple(self.block(depth + 1, inside) for _ in range(self.rng.choice([1, 1, 2])))
        return Block(kind, number, self.layer() if "$layer" in code else 0, condition, children)

    def job(self):
        blocks = tuple(self.block() for _ in range(self.rng.randint(2, 4)))
        output = self.pick(pieces.OUTPUTS)
        if self.scripted:
            # An archive holds no training loop, and all its outputs count as loss.
            return Job(blocks, output, scripted=True)
        return Job(blocks, output, self.cautious or self.rng.random() < 0.7, self.pick(pieces.LOOPS))


def generate(seed, index):
    rng = random.Random(f"{seed}/{index}")
    while True:
        job = Composer(rng).job()
        if runs_without_ddp(job):
            return job
