"""One rank's part in the audit: counts DDP's hooks, digests gradients, and compares both after each step."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ddplint.observe.parameters import Parameters, Tracked
from ddplint.patches import torch_private
from ddplint.patches.torch_private import unobserved
from ddplint.programs.program import Program
from ddplint.verify import runtime
from ddplint.verify.channel import Channel
from ddplint.verify.runtime import Audit, Finding

_LOSS = "loss#"
"""Compared like a gradient: equal losses mean equal batches, which would hide a gradient that stays local."""
_NO_HOOK = -1
_OUTSIDE_GROUP = -2
"""As in runtime/audit.h."""


@dataclass
class _Step:
    number: int = 0
    digests: Counter[str] = field(default_factory=Counter)
    hooks: Counter[str] = field(default_factory=Counter)


def _names(slots: Iterable[str]) -> list[str]:
    return list({slot.rpartition("#")[0]: None for slot in slots if slot != _LOSS})


def packed(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The tensor's elements without gaps. An ordinary gradient is that already, and is not copied."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if tensor.layout is not torch.strided:
        tensor = (tensor.coalesce() if tensor.is_sparse else tensor).to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if str(tensor.dtype).removeprefix("torch.") not in runtime.TYPES:
        tensor = tensor.float()
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor.resolve_neg().to(device).contiguous()


def digest(audit: Audit, tensors: list[torch.Tensor], device: torch.device) -> list[int]:
    held = [packed(tensor, device) for tensor in tensors]
    types = (runtime.TYPES.index(str(tensor.dtype).removeprefix("torch.")) for tensor in held)
    rows = [runtime.Tensor(t.data_ptr(), t.numel(), kind) for t, kind in zip(held, types, strict=True)]
    return audit.digest(
        rows, torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
    )


class Auditor:
    def __init__(
        self, audit: Audit, device: torch.device, channel: Channel, post: Callable[..., None], rank: int
    ) -> None:
        self.audit, self.device, self.channel, self.post, self.rank = audit, device, channel, post, rank
        self.parameters = Parameters()
        self.compares_gradients = True
        """Without DDP, `.grad` may be a shard, or be reduced only inside the optimizer."""
        self.steps_ended = 0
        self.diverged_at: int | None = None
        """How many steps had ended when gradients were first found to differ."""
        self.postponed_at: int | None = None
        """How many steps had ended when an audit was first put off."""
        self.before_backward: Callable[[], None] = lambda: None
        self._runs_open = 0
        self._step = _Step()
        self._unaudited: deque[_Step] = deque()
        self._hooked: dict[Any, str] = {}
        self._digested: set[str] = set()
        """Since the last backward."""
        self._losses: list[torch.Tensor] = []
        self._announced: set[str] = set()
        self._groups: dict[Any, str] = {}
        """The ranks that share each wrapped parameter, by its key; empty for all of them."""
        self._slots: list[str] = []
        """In the order that the referee gave, which is the same on every rank."""

    def install(self, program: Program) -> None:
        self.program = program
        torch_private.wrap_engine(self._run_engine)
        # After the update, since a closure runs its backward inside it.
        register_optimizer_step_post_hook(self._after_update)

    def watch(self, module: torch.nn.Module, members: Iterable[int]) -> None:
        """DDP has just wrapped `module`, and holds the same accumulators that are found here.

        `members` are the ranks of its group, or none where that is the whole launch.
        """
        group = " ".join(map(str, members))
        with unobserved():
            taken = set(self.parameters.register(module, module)[0])
            for tracked in self.parameters.by_tensor.values():
                if (
                    tracked.key in taken
                    and (node := torch_private.accumulator(tracked.tensor)) not in self._hooked
                ):
                    self._groups[tracked.key] = group
                    slot = self._hooked[node] = self._slot(tracked)
                    node.register_prehook(lambda _, slot=slot: self._step.hooks.update((slot,)))

    def _slot(self, tracked: Tracked) -> str:
        """What no wrapper holds is compared within the group of the first."""
        group = self._groups.get(tracked.key, next(iter(self._groups.values()), ""))
        return f"{tracked.key.name}#{tracked.key.generation}@{group}"

    def _hooks_in(self, step: _Step, slot: str) -> int:
        members = slot.rpartition("#")[2].partition("@")[2].split()
        return _OUTSIDE_GROUP if members and str(self.rank) not in members else step.hooks.get(slot, _NO_HOOK)

    @property
    def is_behind(self) -> bool:
        return bool(self._unaudited)

    def clear_gradients(self) -> None:
        for tracked in self.parameters.by_tensor.values():
            tracked.tensor.grad = None

    def begin_step(self, number: int) -> None:
        self._step.number = number
        self.post("step", number=number)

    def _run_engine(self, run: Callable[[], Any], roots: Any, inputs: Any, accumulates: bool, _: bool) -> Any:
        with unobserved():
            self._losses += [root.detach() for root in roots if torch.is_tensor(root) and root.numel() == 1]
        if accumulates and not self._runs_open:
            self.before_backward()
        self._digested.clear()
        self._runs_open += 1
        try:
            result = run()
        finally:
            self._runs_open -= 1
        if accumulates and not self._runs_open:
            self.program.after_backward()
        return result

    def _after_update(self, optimizer: Any, *_: Any) -> None:
        with unobserved():
            found = (
                self.parameters.find(tensor) for group in optimizer.param_groups for tensor in group["params"]
            )
            self._digest([tracked for tracked in found if tracked])
        self.program.after_update(optimizer)

    def _digest(self, parameters: list[Tracked]) -> None:
        parameters = parameters if self.compares_gradients else []
        fresh = {slot: t.tensor.grad for t in parameters if (slot := self._slot(t)) not in self._digested}
        present = [(slot, gradient) for slot, gradient in fresh.items() if gradient is not None]
        present += [(_LOSS, loss) for loss in self._losses]
        digests = digest(self.audit, [tensor for _, tensor in present], self.device)
        for (slot, _), value in zip(present, digests, strict=True):
            self._step.digests[slot] = (self._step.digests[slot] + value) % 2**64
        self._digested.update(fresh)
        self._losses = []

    def end_step(self, all_gradients: bool = True) -> None:
        """`all_gradients` also takes those of the model that no optimizer has consumed."""
        with unobserved():
            if all_gradients:
                self.parameters.scan()
                fields, known = self.parameters.fields, self.parameters.by_tensor.values()
                self._digest([tracked for tracked in known if fields[tracked.key]["owner"] != "outside"])
            step, self._step, self._digested = self._step, _Step(), set()
            for slot in self._hooked.values():
                step.hooks[slot] += 0
            self._unaudited.append(step)
            self.steps_ended += 1
            new = [slot for slot in (*step.hooks, *step.digests) if slot not in self._announced]
            self._announced.update(new)
            self.post("arrived", names=new, unused=_names(s for s, count in step.hooks.items() if not count))
            self.meet(str(self.steps_ended))

    def meet(self, meeting: str) -> None:
        call = self.channel.wait_for(f"meeting/{meeting}")
        self._slots += call["names"]
        if not call["through"] and self.postponed_at is None:
            self.postponed_at = self.steps_ended
        while self.steps_ended - len(self._unaudited) < call["through"]:
            step = self._unaudited.popleft()
            findings = self.audit.compare(
                [step.digests[slot] for slot in self._slots],
                [self._hooks_in(step, slot) for slot in self._slots],
            )
            by_slot = dict(zip(self._slots, findings, strict=True))
            found = {
                str(kind.name): _names(s for s, bits in by_slot.items() if kind in bits) for kind in Finding
            }
            if found["differs"] and self.diverged_at is None:
                self.diverged_at = self.steps_ended
            if self.rank == 0:
                self.post("audit", step=step.number, losses_differ=bool(by_slot.get(_LOSS)), **found)
