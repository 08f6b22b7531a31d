"""Records what the wrappers are given, which shows the batches where no DataLoader makes them."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass, field
from typing import Any

import torch

from ddplint.explore.protocol import Fields
from ddplint.observe import outputs
from ddplint.observe.branches import parse
from ddplint.observe.draws.variation import Variation
from ddplint.observe.sites import Frame, Stack, here, is_user_code
from ddplint.observe.training import digests
from ddplint.observe.training.chance import Chance
from ddplint.observe.values import history
from ddplint.patches.torch_private import unobserved

MAX_ELEMENTS = 1 << 25
"""Of all the inputs that are digested."""


@dataclass
class Feed:
    """One forward."""

    inputs: list[int]
    fields: Fields
    nodes: list[Any] = field(default_factory=list)
    """Of its outputs."""


class Feeds:
    def __init__(self, chance: Chance, variation: Variation) -> None:
        self.chance, self.variation = chance, variation
        self._feeds: list[Feed] = []
        self._elements = self._shuffles = 0

    def begin(self, arguments: Any) -> Feed | None:
        with unobserved():
            tensors = digests.tensors_of(arguments)
            sizes = [tensor.numel() for tensor in tensors]
            if not tensors or self._elements > MAX_ELEMENTS:
                return None
            self._elements += sum(sizes)
            inputs = [history.digest(tensor) for tensor in tensors]
        stack, shuffle = here(), self.chance.shuffled_at
        draws = [each for each in self.variation.draws.values() if each.stack != shuffle]
        fields = {
            "stack": stack,
            "loop_at": _loop_around(stack),
            # Picking samples takes a number for each, and making them up one for each element.
            "is_noise": any(2 * draw.size >= max(sizes) for draw in draws),
            "drawn_at": draws[0].stack if draws else None,
        }
        if self.chance.shuffles > self._shuffles:
            fields["shuffled_at"] = shuffle
            fields["drawn_at"] = fields["drawn_at"] or shuffle
        return Feed(inputs, fields)

    def end(self, feed: Feed, result: Any) -> None:
        with unobserved():
            feed.nodes = [found.tensor.grad_fn for found in outputs.find(result)]
        self._feeds.append(feed)

    def take(self, roots: list[torch.Tensor], reached: set[Any]) -> tuple[Fields, list[int]]:
        """The fields of a backward that gets to the nodes `reached`, and the digest of each input."""
        feeds = [feed for feed in self._feeds if not reached.isdisjoint(feed.nodes)]
        self._feeds = [feed for feed in self._feeds if reached.isdisjoint(feed.nodes)]
        self._shuffles = self.chance.shuffles
        inputs = [digest for feed in feeds for digest in feed.inputs]
        fields = {
            **(feeds[0].fields if feeds else {}),
            "inputs": digests.combined(*inputs) if inputs else 0,
            "loss": digests.combined(*map(history.digest, roots)),
        }
        return fields, inputs

    def end_step(self) -> None:
        self._feeds.clear()


@functools.cache
def _loop_around(stack: Stack) -> Stack | None:
    """The header of the innermost of the script's loops that holds the call."""
    for frame in stack.frames:
        nodes = ast.walk(parse(frame.file)) if is_user_code(frame.file) else iter(())
        loops = (node for node in nodes if isinstance(node, (ast.For, ast.While)))
        if lines := [loop.lineno for loop in loops if loop.lineno <= frame.line <= (loop.end_lineno or 0)]:
            return Stack((Frame(frame.file, max(lines), function=frame.function),))
    return None
