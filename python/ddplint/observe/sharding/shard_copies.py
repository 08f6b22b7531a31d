"""Has the ranks that hold the same shard of a unit compared, as under a hybrid mesh or `NO_SHARD`.

They are the ranks among which FSDP all-reduces the unit's gradient. It broadcasts nothing to them by itself.
"""

from __future__ import annotations

from typing import Any

import torch

from ddplint.explore.protocol import ParameterKey
from ddplint.observe.sites import Stack
from ddplint.observe.state.pieces import Piece
from ddplint.observe.state.replicas import Replicas
from ddplint.observe.values import history
from ddplint.observe.wrappers import Wrappers


class ShardCopies:
    def __init__(self, wrappers: Wrappers, replicas: Replicas) -> None:
        self.wrappers, self.replicas = wrappers, replicas
        self._first_values: dict[tuple[str, ParameterKey], tuple[Piece, int]] = {}

    def note(self, process_group: Any, parameter: ParameterKey, shard: torch.Tensor) -> None:
        """Copies that start equal get equal updates, so only the first value is measured."""
        group = self.wrappers.world.groups[process_group].id
        if (group, parameter) not in self._first_values:
            stack = self._sharded_at(parameter)
            piece = Piece("weight", parameter.name, stack, repr(parameter), wrapped_at=stack, group=group)
            self._first_values[group, parameter] = piece, history.digest(shard)
        piece, digest = self._first_values[group, parameter]
        self.replicas.add(piece, "start", digest)
        self.replicas.add(piece, "end", digest)

    def _sharded_at(self, parameter: ParameterKey) -> Stack:
        every = self.wrappers.fields.values()
        return next((fields["stack"] for fields in every if parameter in fields["parameters"]), Stack())
