"""The seam under DDP's own class: a reducer that records its calls, and a logger that does nothing.

The engine works out what the real reducer would do, under each setting. This one only leaves the
ranks with equal gradients, so that the job goes on as it really would.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from ddplint.explore.protocol import Fields, Gap, WrapperKey
from ddplint.observe.sites import here
from ddplint.observe.values import taint
from ddplint.observe.values.hollow import is_hollow
from ddplint.patches.torch_private import unobserved
from ddplint.world import delivery
from ddplint.world.comm_hooks import CommHook

if TYPE_CHECKING:
    from ddplint.observe.wrappers import Wrappers

MAX_AVERAGED_ELEMENTS = 1 << 20
MADE_UP_AVERAGE = 1e-3
"""For gradients that are invented, or too many to send."""
_TUNING = {
    "set_logger",
    "_set_forward_pass_work_handle",
    "_set_ddp_runtime_logging_sample_rate",
    "get_backward_stats",
    "_check_reducer_finalized",
}
"""Methods that change no verdict."""


class Logger:
    def __init__(self, reducer: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: SimpleNamespace(strs_map={}, ints_map={})


class Reducer:
    key: WrapperKey

    def __init__(self, wrappers: Wrappers, parameters: list[torch.Tensor], process_group: Any) -> None:
        self._wrappers, self.parameters = wrappers, parameters
        self.group = wrappers.world.groups[process_group]
        self.fields: Fields = {}
        self.hook: CommHook | None = None
        self.is_tolerant = False
        """Its flags let a parameter go unused."""
        self.is_in_forward = False
        """DDP's own forward is calling, whose one event stands for all these calls."""
        self.on_rebuild: Callable[[], None] = lambda: None
        self.armings = 0
        self._awaited: set[int] | None = None
        """While it is armed, the positions of the parameters that have had no gradient since."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)
        gap = Gap("unmodelled", f"calling DDP's `reducer.{name}` is not modelled", here())
        return lambda *args, **kwargs: None if name in _TUNING else self._wrappers.recorder.note(gap)

    def prepare_for_forward(self) -> None:
        pass

    def _rebuild_buckets(self) -> bool:
        self.on_rebuild() if self.is_in_forward else self._record("rebuild_buckets")
        return False

    def prepare_for_backward(self, tensors: Any) -> None:
        if not self.is_in_forward:
            self._record("prepare_for_backward", [tensors] if isinstance(tensors, torch.Tensor) else tensors)
        self.armings += 1
        self._wrappers.is_shadowing = False
        self._awaited = set(range(len(self.parameters)))
        self._wrappers.program.on_arming()

    def _delay_all_reduce(self) -> None:
        self._record("delay_all_reduce")

    def _set_static_graph(self) -> None:
        self.fields["setting"], self.is_tolerant = "static_graph", True

    def _remove_autograd_hooks(self) -> None:
        self._wrappers.recorder.note(Gap("unmodelled", "removing DDP's hooks is not modelled", here()))

    def _get_zeros_like_grad_buckets(self) -> list[Any]:
        """A rank at the end of a Join takes part in a reduction, with zeros."""
        self._record("shadow_reduction")
        self._wrappers.is_shadowing = True
        if self.hook:
            self.hook.run(self.parameters, [None] * len(self.parameters))
        self._exchange([None] * len(self.parameters), is_awaited=True)
        return []

    def _get_local_used_map(self) -> torch.Tensor:
        return self._wrappers.world.backend.unsent

    def _push_all_rebuilt_params(self) -> None:
        self._wrappers.has_shadowed = True

    def _record(self, part: str, tensors: Any = ()) -> None:
        recorder = self._wrappers.recorder
        if recorder.active:
            self._wrappers.gradients.flush()
            with unobserved():
                found = [{"node": node} for node in recorder.nodes_of(tensors)]
            recorder.add_event("forward", part=part, wrapper=self.key, outputs=found, stack=here())

    def take_gradients(self) -> Callable[[], None] | None:
        """Just after a backward. If DDP would reduce something, the result does that."""
        if self._awaited is None:
            return None
        with unobserved():
            gradients = [parameter.grad for parameter in self.parameters]
            fresh = {
                at
                for at, each in enumerate(gradients)
                if each is not None and taint.of(each) != taint.GRADIENT
            }
        if not fresh:
            return None
        is_first, self._awaited = len(self._awaited) == len(gradients), self._awaited - fresh
        if not self._awaited or self.is_tolerant:
            self._awaited = None
        return lambda: self._reduce(gradients, is_first)

    def _reduce(self, gradients: list[Any], is_awaited: bool) -> None:
        wrappers = self._wrappers
        stays_local = self.hook is not None and not self.hook.run(self.parameters, gradients)
        if self.hook and stays_local:
            keys = wrappers.gradients.keys_of(self.parameters)
            wrappers.recorder.add_event("gradient", value="local", parameters=keys, stack=self.hook.stack)
        if wrappers.world.layout.is_alone:
            return
        with unobserved():
            by_rank = self._exchange(gradients, is_awaited)
            for parameter, parts in zip(self.parameters, zip(*by_rank, strict=True), strict=True):
                present = [part for part in parts if part is not None]
                # With its flags, DDP leaves `.grad` None for a parameter that no rank has used.
                if not stays_local and (present or not self.is_tolerant):
                    self._average(parameter, present, len(parts))
            wrappers.gradients.accept(self.parameters)

    def _exchange(self, gradients: list[Any], is_awaited: bool) -> list[list[Any]]:
        has_real_values = not self._wrappers.hollow.elements
        is_small = (
            has_real_values
            and sum(parameter.numel() for parameter in self.parameters) <= MAX_AVERAGED_ELEMENTS
        )

        def pack(gradient: Any) -> delivery.Part | None:
            if gradient is None:
                return None
            is_real = is_small and not (gradient.is_sparse or is_hollow(gradient))
            return delivery.pack(gradient) if is_real else delivery.Part(gradient.dtype, None)

        with unobserved():
            mine = list(map(pack, gradients))
        subject = f"gradients {self.key.position} {len(mine)}"
        wrappers = self._wrappers
        offered = mine, None if wrappers.is_shadowing else wrappers.updates
        offers = wrappers.world.backend.offer(self.group, subject, offered, is_awaited) or [offered]
        updates = [count for _, count in offers if count is not None]
        wrappers.lag = max(updates, default=0) - min(updates, default=0)
        return [parts for parts, _ in offers]

    def _average(self, parameter: torch.Tensor, present: list[delivery.Part], ranks: int) -> None:
        gradient = parameter.grad
        if gradient is not None and gradient.is_sparse:
            parameter.grad = torch.zeros_like(gradient)
        elif present and all(part.data and len(part.data) == parameter.nbytes for part in present):
            if gradient is None:
                gradient = parameter.grad = torch.zeros_like(parameter)
            delivery.fill(gradient, present)
            gradient.data.div_(ranks)
        else:
            parameter.grad = self._wrappers.hollow.filled(parameter, MADE_UP_AVERAGE)
        taint.facts(parameter.grad).device = taint.facts(parameter).device
