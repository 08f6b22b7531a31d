"""Names the parameters of models without DDP, and tells which of them a collective carries.

FSDP says itself which unit it gathers or reduces. Any other library's gradients are followed from
autograd into the collective: see `portions`.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from ddplint.explore.protocol import ParameterKey
from ddplint.observe.parameters import Parameters
from ddplint.observe.sharding import portions
from ddplint.observe.sharding.portions import Portion, Sum
from ddplint.observe.sites import here
from ddplint.observe.values import taint
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import own_parameters, unobserved
from ddplint.programs.models import BY_HAND, Model
from ddplint.world.calls import Call

_FSDP1, _FSDP2 = "torch.distributed.fsdp", "torch.distributed.fsdp._fully_shard"
_SUMS = {"SUM", "AVG", "PREMUL_SUM"}


class Slot(NamedTuple):
    """Where a module keeps a parameter. FSDP puts one tensor after another there."""

    module: nn.Module
    attribute: str


class Cargo:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.follows_gradients = False
        self.on_copy: Callable[[Any, ParameterKey, torch.Tensor], None] = lambda group, key, shard: None
        """The other ranks of that process group hold this shard too."""
        self.on_second_sum: Callable[[ParameterKey, Sum, Sum], None] = lambda key, first, second: None
        self._shards: list[torch.Tensor] = []
        self._keys: dict[tuple[int, str], ParameterKey] = {}
        self._members: dict[ParameterKey, Any] = {}
        """FSDP2's own record of each parameter."""
        self._unit: list[Portion] | None = None

    def install(self) -> None:
        reason = "it knows the parameters of its collective"
        for name in ("foreach_all_gather", "foreach_reduce"):
            registry.wrap(f"{_FSDP2}._fsdp_param_group:{name}", self._send_fsdp2, reason)
        registry.wrap(
            f"{_FSDP1}._flat_param:FlatParamHandle._all_gather_flat_param", self._gather_fsdp1, reason
        )
        for name in ("_reduce_grad", "_reduce_grad_no_shard"):
            registry.wrap(f"{_FSDP1}._runtime_utils:{name}", self._reduce_fsdp1, reason)
        registry.wrap(
            f"{_FSDP2}._fsdp_param:FSDPParam.init_unsharded_param",
            self._unshard,
            "autograd sees another tensor",
        )

    def key_of(self, slot: Slot) -> ParameterKey | None:
        return self._keys.get((id(slot.module), slot.attribute))

    def take(self, model: Model) -> list[ParameterKey]:
        """Track its parameters, and return those that train."""
        parameters, strategy = self.parameters, model.sharding.strategy
        self.follows_gradients |= not strategy.startswith("fsdp")
        parameters.add_model(model.module, is_scanned=False)
        prefixes = {id(module): prefix for prefix, module in model.modules()}
        trained: dict[ParameterKey, None] = {}

        def name(slot: Slot, tensor: torch.Tensor, is_shard: bool) -> ParameterKey:
            key = (
                self.key_of(slot)
                or (not _is_flat(tensor) and parameters.key_in_model(tensor))  # It is tied to another.
                or parameters.new_key(prefixes[id(slot.module)] + slot.attribute)
            )
            self._keys[id(slot.module), slot.attribute] = key
            if is_shard:
                parameters.fields[key]["is_shard"] = True
            if tensor.requires_grad:
                trained[key] = None
            taint.facts(tensor).is_state = True
            return key

        for _, module in model.modules():
            if (flat := _flat_parameter(module)) is not None:
                first, *_ = [name(slot, flat, True) for slot, _ in _members(flat)]
                parameters.track_as(first, flat)  # In autograd's graph, that one stands for the unit.
            for attribute, tensor in own_parameters(module).items():
                if tensor is not None and not _is_flat(tensor):
                    is_shard = strategy.startswith("zero") or taint.wraps_tensors(type(tensor))
                    key = name(Slot(module, attribute), tensor, is_shard and strategy != BY_HAND)
                    parameters.track_as(key, tensor)
        return list(trained)

    def label(self, gradient: torch.Tensor | None, parameter: torch.Tensor) -> None:
        tracked = self.parameters.by_tensor.get(id(parameter)) if self.follows_gradients else None
        if tracked and gradient is not None:
            with unobserved():
                portions.label(gradient, tracked.key)

    def of(self, call: Call) -> list[Portion]:
        """Ask once for each call: the tensors that it overwrites lose their labels."""
        if self._unit is not None:
            for portion, shard in zip(self._unit, self._shards, strict=False):
                if call.operation == "all_reduce":
                    self.on_copy(call.process_group, portion.parameter, shard)
            return self._unit
        if not self.follows_gradients:
            return []
        found = portions.joined(call.sent)
        for tensor in call.received if call.operation not in ("all_reduce", "reduce") else ():
            portions.put(tensor, [])
        if call.reduction not in _SUMS:
            return []
        if found and (call.operation, call.reduction) == ("all_reduce", "SUM"):
            self._note_sum(call.sent, Sum(id(call.process_group), here()))
        # A hook on the parameter itself gets the gradient before anything here has seen it.
        leaf = getattr(torch_private.current_node(), "variable", None)
        tracked = self.parameters.by_tensor.get(id(leaf))
        if not found and tracked and sum(each.numel() for each in call.sent) == tracked.tensor.numel():
            return [Portion(0, tracked.tensor.numel(), tracked.key)]
        return found

    def _note_sum(self, tensors: list[torch.Tensor], this: Sum) -> None:
        for tensor in tensors:
            held = portions.of(tensor)
            for each in held:
                if each.summed and each.summed.is_added_to and each.summed.group == this.group:
                    self.on_second_sum(each.parameter, each.summed, this)
            portions.put(tensor, [each._replace(summed=this) for each in held])

    @contextlib.contextmanager
    def _sending(self, members: Iterable[tuple[Slot, int]], shards: list[torch.Tensor]) -> Iterator[None]:
        """`shards` are the rank's own: one for each member, or one for all."""
        self._shards = shards
        known = [(key, size) for slot, size in members if (key := self.key_of(slot))]
        ends = itertools.accumulate(size for _, size in known)
        self._unit = [Portion(end - size, end, key) for (key, size), end in zip(known, ends, strict=True)]
        try:
            yield
        finally:
            self._unit = None

    def _send_fsdp2(self, send: Any, members: Any, *args: Any, **kwargs: Any) -> Any:
        sizes = ((_slot_of(each), each._orig_size.numel()) for each in members)
        with self._sending(sizes, [each._sharded_param_data for each in members]):
            return send(members, *args, **kwargs)

    def _gather_fsdp1(self, gather: Any, handle: Any, *args: Any, **kwargs: Any) -> Any:
        with self._sending(_members(handle.flat_param), []):
            return gather(handle, *args, **kwargs)

    def _reduce_fsdp1(self, reduce: Any, state: Any, handle: Any) -> None:
        with self._sending(_members(handle.flat_param), [handle.flat_param._local_shard]):
            reduce(state, handle)

    def _unshard(self, initialize: Any, member: Any) -> None:
        initialize(member)
        if (key := self.key_of(_slot_of(member))) and key not in self._members:
            self._members[key] = member
            self.parameters.track_as(key, member.sharded_param)
            whole = self.parameters.track_as(key, member.unsharded_param)
            if whole.tensor.requires_grad:
                self.parameters.node(whole)

    def key_of_gathered(self, tensor: torch.Tensor) -> ParameterKey | None:
        """Set for the whole form of a parameter, where FSDP2 has given the gradient to the shard."""
        tracked = self.parameters.by_tensor.get(id(tensor))
        if tracked is None or (member := self._members.get(tracked.key)) is None:
            return None
        is_gathered = tensor is member.unsharded_param and member.sharded_param.grad is not None
        return tracked.key if is_gathered else None

    def unreduced(self) -> list[ParameterKey]:
        with unobserved():
            return list(filter(self.is_unreduced, self._members))

    def is_unreduced(self, key: ParameterKey) -> bool:
        """Whether FSDP2 has a gradient of the whole parameter that no collective has taken."""
        member = self._members.get(key)
        return member is not None and not (
            member.unsharded_param.grad is None and member.unsharded_accumulated_grad is None
        )


def _slot_of(member: Any) -> Slot:
    """Of one of FSDP2's records of a parameter."""
    return Slot(member._module_info.module, member._module_info.param_name)


def _flat_parameter(module: nn.Module) -> Any:
    """The one tensor in which an FSDP1 wrapper keeps its unit's parameters."""
    return getattr(vars(module).get("_handle"), "flat_param", None)


def _is_flat(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "_param_infos")


def _members(flat: Any) -> Iterator[tuple[Slot, int]]:
    for (attribute, module, _), size in zip(flat._param_infos, flat._numels, strict=True):
        yield Slot(module, attribute), size
