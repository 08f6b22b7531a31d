"""Records the values that this rank's state takes in each step, for the engine to compare.

Only state that training reads is recorded. Each piece has a bit, which operators pass on from their
inputs to their results in `Facts.origins`, so a loss tells which pieces it was computed from. That
leaves out an average that is kept for evaluation, and statistics that are only written.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from ddplint.explore.protocol import Fields
from ddplint.explore.trails import Moment, Trail
from ddplint.observe.sites import Stack, here
from ddplint.observe.state.pieces import NOWHERE, Piece, Pieces
from ddplint.observe.values import history, taint
from ddplint.patches import torch_private
from ddplint.patches.torch_private import unobserved


@dataclass(eq=False)
class Copy:
    """What is known of this rank's copy of a piece."""

    piece: Piece
    bit: int
    facts: taint.Facts | None = None
    place: taint.Place = ()
    digest: int | None = None
    size: int = 0
    own_write: Stack | None = None
    """Where the job last added values of this rank's own to it, unless a collective has written it since."""
    is_retired: bool = False
    """It was written when the training loop was over, as for a test of the best checkpoint."""


class Replicas:
    def __init__(self, is_shard: Callable[[torch.Tensor], bool]) -> None:
        self.pieces, self._is_shard = Pieces(), is_shard
        self.pieces.on_assignment, self.pieces.on_move = self._note_assignment, self._note_move
        self.is_updating = False
        """An optimizer is taking its step, whose many writes count as one."""
        self.has_changed = self.has_local_change = False
        """In this step, and of what training reads."""
        self.is_in_training_loop: Callable[[], bool] = lambda: False
        self._group = ""
        """For the pieces that no wrapper holds."""
        self._copies: dict[Piece, Copy] = {}
        self._bits = (1 << position for position in itertools.count())
        self._read = 0
        self._steps = 0
        self._is_active = self._awaits_reduction = False
        self._values: list[tuple[Piece, Moment, int, int, Stack]] = []
        self._changes: list[Copy] = []
        self._described: set[str] = set()
        self._tallies: dict[Piece, int] = {}
        """For shards, whose values cannot be compared, a digest of what has been done to them."""

    def note_wrap(self, wrapper: Any, model: torch.nn.Module) -> None:
        key = wrapper.reducer.key
        self._group = self._group or key.group
        with unobserved():
            self.pieces.note_wrap(wrapper, model, key.position, key.group)

    def note_trained(self, tensors: list[torch.Tensor], stack: Stack) -> None:
        for piece in self.pieces.note_trained(tensors, stack):
            self._note_move(piece)

    def has_hollow_weights(self) -> bool:
        return any(c.facts and c.facts.hollow and c.piece.wrapped_at for c in self._copies.values())

    def begin_step(self) -> None:
        self._values, self._changes = [], []
        if not self._is_active:
            self._is_active = True
            self._look_at_all()
        for copy in self._copies.values():
            if self._is_followed(copy) and copy.digest is not None:
                self._values.append((copy.piece, "start", copy.digest, copy.size, copy.piece.set_at))
        for piece, digest in self._tallies.items():
            self.add(piece, "start", digest)

    def _is_followed(self, copy: Copy) -> bool:
        """Until the first loss it is not known what training reads."""
        return bool(copy.bit & self._read or not self._steps) and not copy.piece.is_exempt

    def _look_at_all(self) -> None:
        """Some code puts tensors into a module, and writes them, where no hook sees it."""
        self._copies = {piece: self._copy_of(piece) for piece in self.pieces if not piece.is_exempt}
        with unobserved():
            for piece, copy in self._copies.items():
                tensor = piece.tensor()
                self._bind(copy, tensor)
                copy.digest = None
                if tensor is not None and self._is_followed(copy):
                    self._measure(copy, tensor)

    def _copy_of(self, piece: Piece) -> Copy:
        return self._copies.get(piece) or self._copies.setdefault(piece, Copy(piece, next(self._bits)))

    def _bind(self, copy: Copy, tensor: torch.Tensor | None) -> None:
        if tensor is not None and (torch_private.is_sharded(tensor) or self._is_shard(tensor)):
            copy.piece.is_exempt = True
        facts = None if tensor is None or copy.piece.is_exempt else taint.facts(tensor)
        if facts is not copy.facts:
            if copy.facts:
                copy.facts.copies = tuple(each for each in copy.facts.copies if each is not copy)
            copy.facts = facts
            if facts and tensor is not None:
                facts.copies, facts.origins = (*facts.copies, copy), facts.origins | copy.bit
                copy.place = history.place_of(tensor) if tensor.layout is torch.strided else ()

    def _measure(self, copy: Copy, tensor: torch.Tensor) -> int:
        assert copy.facts
        copy.digest, copy.size = history.look_up(tensor, copy.facts), tensor.numel()
        return copy.digest

    def _note(self, copy: Copy, moment: Moment, stack: Stack, tensor: torch.Tensor | None = None) -> None:
        piece, before = copy.piece, copy.digest
        tensor = piece.tensor() if tensor is None else tensor
        if tensor is None or copy.facts is None:
            return
        if self._is_followed(copy):
            self._values.append((piece, moment, self._measure(copy, tensor), copy.size, stack))
        if moment not in ("start", "received"):
            self._changes.append(copy)
        if moment in ("written", "replaced"):
            copy.is_retired = not self.is_in_training_loop()
            piece.set_at = stack
            piece.is_exempt |= before is not None and not piece.is_persistent  # A cache.
            if moment == "replaced":
                copy.own_write = None
            elif copy.digest != before and copy.facts.bits & taint.LOCAL:
                copy.own_write = stack

    def add(self, piece: Piece, moment: Moment, digest: int, stack: Stack = NOWHERE) -> None:
        """For a piece that is not a tensor."""
        self._values.append((piece, moment, digest, 0, stack))

    def begin_tally(self, piece: Piece, digest: int = 0) -> None:
        if piece not in self._tallies:
            self._tallies[piece] = digest
            self.add(piece, "start", digest)

    def tally(self, piece: Piece, moment: Moment, causes: list[int], stack: Stack) -> None:
        before = self._tallies[piece] if moment in ("written", "updated") else 0
        # Without the step, a rank that is one write behind would reach the others' tallies, and seem mended.
        self._tallies[piece] = history.mix(before, self._steps, *causes)
        self.add(piece, moment, self._tallies[piece], stack)

    def _note_move(self, piece: Piece) -> None:
        if self._is_active and not piece.is_exempt:
            copy = self._copy_of(piece)
            with unobserved():
                is_new = copy.facts is None
                self._bind(copy, piece.tensor())
                if is_new:
                    self._note(copy, "start", piece.set_at)

    def _note_assignment(self, piece: Piece, tensor: torch.Tensor) -> None:
        if not self._is_active or piece.is_exempt or torch_private.in_fake_mode():
            return
        copy = self._copy_of(piece)
        with unobserved():
            is_new, builds_on_it = copy.facts is None, taint.facts(tensor).origins & copy.bit
            self._bind(copy, tensor)
            # A new weight is blank until its module has initialized it.
            if is_new and (piece.kind == "buffer" or not taint.facts(tensor).is_blank):
                self._note(copy, "start", piece.set_at, tensor)
            elif not is_new and not self.is_updating:
                self._note(copy, "written" if builds_on_it else "replaced", here(), tensor)

    def note_new_storage(self, tensor: torch.Tensor, before: taint.Facts) -> None:
        """The job has assigned to `tensor.data`."""
        for copy in before.copies:
            if copy.piece.tensor() is tensor:
                self._note_assignment(copy.piece, tensor)

    def note_write(self, target: torch.Tensor, facts: taint.Facts) -> None:
        """After an operator's write, which has set `facts.origins` to those of the new values."""
        stack = None if self.is_updating else here()
        for copy in self._touched(target, facts):
            if stack is not None:
                with unobserved():
                    self._note(copy, "written" if facts.origins & copy.bit else "replaced", stack)
            facts.origins |= copy.bit

    def _touched(self, target: torch.Tensor, facts: taint.Facts) -> Iterable[Copy]:
        if len(facts.copies) < 2 or target.layout is not torch.strided:
            return facts.copies
        place = history.place_of(target)  # The weights are views of one flat tensor.
        return [copy for copy in facts.copies if history.overlap(copy.place, place)]

    def note_update(self, tensors: list[torch.Tensor], stack: Stack) -> None:
        self._awaits_reduction = False
        with unobserved():
            for tensor in tensors:
                for copy in self._touched(tensor, taint.facts(tensor)):
                    self._note(copy, "updated", stack)

    def note_collective(self, received: list[torch.Tensor], group: str, is_ddps_own: bool) -> None:
        if self._awaits_reduction and not self._group:
            self._group = group  # With no wrapper, the replicas are those that reduce together.
        stack = None
        for tensor in received:
            facts = taint.facts(tensor)
            # What comes in was computed from the other ranks' state, and shards meet only here.
            facts.origins = sum(copy.bit for copy in facts.copies)
            for copy in self._touched(tensor, facts):
                before, own_write, copy.own_write = copy.digest, copy.own_write, None
                self._note(copy, "received", stack := stack or here())
                if is_ddps_own and own_write and before is not None and before != copy.digest:
                    self._values.append((copy.piece, "discarded", before, copy.size, own_write))

    def note_backward(self, roots: Iterable[Any]) -> None:
        self._awaits_reduction = True
        with unobserved():
            for root in taint.tensors_in(roots):
                self._read |= taint.facts(root).origins

    def end_step(self, is_training: bool, is_closing: bool) -> Trail:
        """`is_training` is false for a rank that has ended, or only answers the others in a `Join`."""
        self._steps += 1
        # Of the closing step, only what the training loop was seen to write counts.
        trained = {copy: copy.digest for copy in self._copies.values() if is_closing and not copy.is_retired}
        self._look_at_all()
        for copy in self._copies.values():
            if copy.digest is not None and (is_training or trained.get(copy) == copy.digest):
                self._values.append((copy.piece, "end", copy.digest, copy.size, copy.piece.set_at))
        for piece, digest in self._tallies.items() if is_training else ():
            self.add(piece, "end", digest)
        changed = [copy.facts for copy in self._changes if copy.facts and self._is_followed(copy)]
        self.has_changed = bool(changed)
        self.has_local_change = any(facts.bits & taint.LOCAL for facts in changed)
        trail, keys = Trail(is_closing), dict[Piece, str | None]()
        for piece, moment, digest, size, stack in self._values:
            if piece not in keys:
                keys[piece] = self._key_of(piece, trail)
            if key := keys[piece]:
                trail.values.append((key, moment, digest, size))
                trail.stacks.append(stack)
        return trail

    def _key_of(self, piece: Piece, trail: Trail) -> str | None:
        """None if it is not to be compared. Otherwise the trail describes it, the first time."""
        if piece.holder and not (piece in self._copies and self._is_followed(self._copies[piece])):
            return None
        key = f"{piece.group or self._group} {piece.identity}"
        if key not in self._described:
            self._described.add(key)
            trail.pieces[key] = self._describe(piece)
        return key

    def _describe(self, piece: Piece) -> Fields:
        return {
            "kind": piece.kind,
            "name": self.pieces.full_name(piece),
            "group": piece.group or self._group,
            "is_wrapped": piece.wrapped_at is not None,
            "is_broadcast": piece.is_broadcast,
            "defined_at": piece.defined_at,
            "model_at": piece.wrapped_at or _part_that_still_runs(piece.defined_at),
        }


def _part_that_still_runs(stack: Stack) -> Stack:
    """From the line that made a whole model: the constructors and helpers inside it have returned."""
    running = {(frame.file, frame.function) for frame in here().frames}
    return Stack(tuple(itertools.dropwhile(lambda f: (f.file, f.function) not in running, stack.frames)))
