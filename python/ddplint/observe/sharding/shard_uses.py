"""Notices where a job treats a sharded parameter as if it were whole, and what a library raises over it."""

from __future__ import annotations

import dis
import itertools
import os
import traceback
from collections import defaultdict
from types import TracebackType
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from ddplint.explore.protocol import Fields, ParameterKey
from ddplint.observe.function_mode import CallMode
from ddplint.observe.sharding.cargo import Cargo, Slot
from ddplint.observe.sharding.portions import Sum
from ddplint.observe.sites import TORCH_FOLDER, Stack, folder_of, here, stack_of
from ddplint.observe.values import taint
from ddplint.patches import registry
from ddplint.patches.torch_private import own_parameters, unobserved

_DISTRIBUTED = os.path.join(TORCH_FOLDER, "distributed")
_LIBRARIES = (
    os.path.join(_DISTRIBUTED, "fsdp"),
    os.path.join(_DISTRIBUTED, "utils.py"),
    os.path.join(folder_of("deepspeed"), "runtime", "zero"),
)


class ShardUses:
    def __init__(self, cargo: Cargo) -> None:
        self.cargo, self.parameters = cargo, cargo.parameters
        self.has_own_sharding = True
        """If not, ddplint shards the model, after the job has made its optimizer."""
        self._whole = WeakIdKeyDictionary()
        """The slot that each parameter had before it was sharded."""
        self._made_at = WeakIdKeyDictionary()
        self._unsynced_at: Stack | None = None
        self._found: list[Fields] = []
        cargo.on_second_sum = self._note_second_sum

    def install(self) -> None:
        registry.wrap("torch.optim:Optimizer.__init__", self._note_optimizer, "it may be made too early")
        registry.wrap(
            "torch.distributed.fsdp._fully_shard._fully_shard:FSDPModule.set_requires_gradient_sync",
            self._set_sync,
            "the line that turns the reduction off",
        )

    def _set_sync(self, choose: Any, module: Any, /, requires_gradient_sync: bool, **options: Any) -> None:
        self._unsynced_at = None if requires_gradient_sync else here()
        choose(module, requires_gradient_sync, **options)

    def _note_optimizer(self, construct: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        construct(optimizer, *args, **kwargs)
        self._made_at[optimizer] = here()

    def _note_second_sum(self, key: ParameterKey, first: Sum, second: Sum) -> None:
        self._found.append(
            {"kind": "resummed", "parameters": [key], "stack": second.stack, "origin": first.stack}
        )

    def before_sharding(self, model: nn.Module) -> None:
        for module in model.modules() if self.has_own_sharding else ():
            for attribute, tensor in own_parameters(module).items():
                if tensor is not None and not taint.wraps_tensors(type(tensor)):
                    self._whole[tensor] = Slot(module, attribute)

    def on_update(self, optimizer: Any) -> None:
        if not self.parameters.has_shards:
            return
        uses: dict[tuple[str, Stack, Stack | None], list[ParameterKey]] = defaultdict(list)
        stack = here()
        with unobserved():
            for tensor in (tensor for group in optimizer.param_groups for tensor in group["params"]):
                if tensor.grad is None and (
                    key := self._replaced(tensor) or self.cargo.key_of_gathered(tensor)
                ):
                    uses["stale_update", stack, self._made_at.get(optimizer)].append(key)
                if not self.parameters.is_shard(tensor):
                    continue
                key = self.parameters.by_tensor[id(tensor)].key
                if self.cargo.is_unreduced(key):
                    uses["unreduced", stack, self._unsynced_at].append(key)
                facts = None if tensor.grad is None else taint.facts(tensor.grad)
                if facts and facts.bits & taint.PARTIAL and facts.written_at:
                    uses["local_scale", facts.written_at, None].append(key)
        self._found += (
            {"kind": kind, "parameters": keys, "stack": stack, "origin": origin}
            for (kind, stack, origin), keys in uses.items()
        )

    def _replaced(self, tensor: torch.Tensor) -> ParameterKey | None:
        slot = self._whole.get(tensor)
        if (
            slot is None
            or not tensor.requires_grad
            or own_parameters(slot.module).get(slot.attribute) is tensor
        ):
            return None
        return self.cargo.key_of(slot)

    def on_last_backward(self) -> None:
        """A job needs no optimizer: the end of its step counts as an update."""
        if keys := self.cargo.unreduced():
            self._found.append({"kind": "unreduced", "parameters": keys, "origin": self._unsynced_at})

    def take(self) -> list[Fields]:
        found, self._found = self._found, []
        return found

    def event_for(self, error: BaseException) -> Fields | None:
        """If the error is the library's answer to what the job did, and so would come on a GPU too."""
        if not self.parameters.has_shards or not isinstance(
            error, (RuntimeError, AssertionError, ValueError)
        ):
            return None
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        if last is None:
            return None
        arguments = _arguments(error)
        if last.tb_frame.f_code.co_filename.startswith(_LIBRARIES) and _is_raise_statement(last):
            origin = "sharding"
        elif _mixes_with_dtensor(arguments) or any(map(self._is_ungathered, arguments)):
            origin = "shard"
        else:
            return None
        message = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        return {"type": "raise", "origin": origin, "message": message, "stack": stack_of(error)}

    def _is_ungathered(self, tensor: torch.Tensor) -> bool:
        """FSDP1 leaves a flat piece or a view of its shard in the module, and ZeRO-3 an empty tensor."""
        with unobserved():
            if taint.wraps_tensors(type(tensor)) or tensor.layout is not torch.strided:
                return False
            is_flat_piece = getattr(tensor, "_fsdp_flattened", False) and isinstance(tensor, nn.Parameter)
            if (whole := getattr(tensor._base, "_unpadded_unsharded_size", None)) is not None:
                return tensor._base.shape != whole
            is_empty = self.parameters.is_shard(tensor) and not tensor.numel()
            return is_flat_piece or is_empty or (tensor.numel() > 0 and not tensor.untyped_storage().size())


def _mixes_with_dtensor(tensors: list[torch.Tensor]) -> bool:
    """No operator takes FSDP2's shard together with an ordinary tensor, unless that is a scalar."""
    with unobserved():
        return {taint.wraps_tensors(type(each)) for each in tensors if each.dim()} == {True, False}


def _is_raise_statement(place: TracebackType) -> bool:
    """A check of the code's own, and not a call in it that went wrong."""
    return dis.opname[place.tb_frame.f_code.co_code[place.tb_lasti]] == "RAISE_VARARGS"


def _arguments(error: BaseException) -> list[torch.Tensor]:
    """The tensors that the job gave to the torch function which raised. The library's own calls have none."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, call in reversed(list(itertools.pairwise(frames))):
        if call.f_code is CallMode.__torch_function__.__code__:
            is_jobs = not caller.f_code.co_filename.startswith(_LIBRARIES)
            given = (*call.f_locals["args"], *call.f_locals["kwargs"].values())
            return taint.tensors_in(given) if is_jobs and "result" not in call.f_locals else []
    return []
