"""Has the ranks that hold the same shard of a unit compared, as under a hybrid mesh or `NO_SHARD`.

They are the ranks among which FSDP all-reduces the unit's gradient. It broadcasts nothing to them by itself.
Only a shard's first value is measured. Later ones rest on stand-ins for the ranks that are not run, and
could differ for that reason alone, so from then on a tally of the job's own writes is compared.
"""

from __future__ import annotations

from typing import Any

import torch

from ddplint.explore.protocol import ParameterKey
from ddplint.observe.sites import Stack, here
from ddplint.observe.state.pieces import Piece
from ddplint.observe.state.replicas import Replicas
from ddplint.observe.values import history, taint
from ddplint.observe.values.call import Call
from ddplint.observe.wrappers import Wrappers
from ddplint.patches.torch_private import unobserved


class ShardCopies:
    def __init__(self, wrappers: Wrappers, replicas: Replicas) -> None:
        self.wrappers, self.replicas = wrappers, replicas
        self._pieces: dict[tuple[str, ParameterKey], Piece] = {}
        self._stored: dict[taint.Facts, Piece] = {}

    def note(self, process_group: Any, parameter: ParameterKey, shard: torch.Tensor) -> None:
        group = self.wrappers.world.groups[process_group].id
        if (piece := self._pieces.get((group, parameter))) is None:
            stack = self._sharded_at(parameter)
            piece = Piece("weight", parameter.name, stack, repr(parameter), wrapped_at=stack, group=group)
            self._pieces[group, parameter] = piece
            self.replicas.begin_tally(piece, history.digest(shard))
        facts = taint.facts(shard)
        self._stored[facts], facts.is_state = piece, True

    def note_write(self, call: Call, target: torch.Tensor) -> None:
        piece = self._stored.get(taint.facts(target))
        if piece is None or self.replicas.is_updating:
            return
        with unobserved():
            sources = [target] if call.op.is_random else [each for each in call.read if each is not target]
            inputs = [history.digest(each) for each in sources if _may_differ(each)]
        layout = self.wrappers.world.layout
        if len(layout.ranks) == layout.size:  # Else a number may have been read from a stand-in.
            inputs += (history.of_constant(each) for each in call.args if isinstance(each, (int, float)))
        stack = here()
        if not call.op.overwrites:  # The line tells one rank's extra write from the others' next one.
            inputs.append(stack.site.line)
        self.replicas.tally(piece, "replaced" if call.op.overwrites else "written", inputs, stack)

    def note_delivery(self, received: list[torch.Tensor]) -> None:
        for piece in filter(None, (self._stored.get(taint.facts(tensor)) for tensor in received)):
            self.replicas.tally(piece, "received", [], here())

    def _sharded_at(self, parameter: ParameterKey) -> Stack:
        every = self.wrappers.fields.values()
        return next((fields["stack"] for fields in every if parameter in fields["parameters"]), Stack())


def _may_differ(tensor: torch.Tensor) -> bool:
    """By a draw or by the rank's own data, and not only by a stand-in."""
    return taint.of(tensor) >= taint.FIRST_DRAW or bool(taint.of(tensor) & taint.DATA)
