"""What happens during one call of a module, as the modes and the recorder see it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ddplint.observe.sites import Stack
from ddplint.observe.values.layouts import signature_of
from ddplint.observe.values.taint import Facts

if TYPE_CHECKING:
    from ddplint.observe.values.call import Call

Use = tuple[torch.Tensor, bool, Stack]
"""A parameter, whether the use can give it a gradient, and where it is."""
Cut = tuple[str, str, list[Any], Stack, Any]
"""The arguments of `Recorder.cut`."""


class Journal:
    def __init__(self, serial: int) -> None:
        self.serial = serial
        """A tensor whose `born_in` is at least this was made inside the call."""
        self.is_plain = True
        """Python has learned no value of a tensor, and has left no hook on one."""
        self.program: list[int] = []
        """A digest of each operator with its plain arguments."""
        self.size = 0
        """How many operators that stands for."""
        self.reads: dict[Facts, torch.Tensor] = {}
        self.writes: dict[Facts, None] = {}
        """These two hold only tensors that are older than the call."""
        self.uses: list[Use] = []
        self.cuts: list[Cut] = []
        self.logged_draws = 0
        self.has_drawn = False

    def note_operator(self, call: Call, fresh: list[Facts], is_logged_draw: bool) -> None:
        op = call.op
        self.program.append(signature_of(call).digest)
        self.size += 1
        for tensor, facts in zip(call.read, call.read_facts, strict=True):
            if facts.born_in < self.serial and facts not in self.reads:
                self.reads[facts] = tensor
        for tensor, facts in zip(call.inputs, call.known, strict=True) if call.targets else ():
            if facts.born_in < self.serial and any(tensor is target for target in call.targets):
                self.writes[facts] = None
        for facts in fresh:
            facts.born_in = self.serial
        if op.is_seeded and op.uses_generator(arguments := call.arguments()):
            self.has_drawn = True
            self.is_plain &= arguments.get("generator") is None
        self.logged_draws += is_logged_draw
        self.is_plain &= not op.reveals_values and op.namespace == "aten"

    def absorb(self, inner: Journal) -> None:
        self.is_plain &= inner.is_plain
        self.program += inner.program
        self.size += inner.size
        for facts, tensor in inner.reads.items():
            if facts.born_in < self.serial:
                self.reads.setdefault(facts, tensor)
        self.writes.update({facts: None for facts in inner.writes if facts.born_in < self.serial})
        self.uses += inner.uses
        self.cuts += inner.cuts
        self.logged_draws += inner.logged_draws
        self.has_drawn |= inner.has_drawn
