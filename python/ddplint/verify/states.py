"""Digests a real rank's weights, buffers, optimizers and loss scales, for the referee to compare.

The ranks' steps need not end together: one that skips an update ends none. So the state is taken as
a forward or a backward begins, and is labelled with the number of collectives so far, which is the
same on all ranks at the same point of training.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ddplint.explore.protocol import ParameterKey
from ddplint.observe.parameters import Parameters
from ddplint.observe.sites import here
from ddplint.observe.state.pieces import NOWHERE, Piece, Pieces
from ddplint.observe.state.updates import settings_of, shards_of
from ddplint.observe.values import history
from ddplint.patches import registry, torch_private
from ddplint.patches.torch_private import unobserved

Digest = Callable[[list[torch.Tensor]], list[int]]


class States:
    digest: Digest

    def __init__(self, post: Callable[..., None], collectives: Counter[str], parameters: Parameters) -> None:
        """`collectives` counts those that the rank has issued, by group."""
        self.post, self.collectives, self.pieces = post, collectives, Pieces()
        self._parameters, self._group = parameters, ""
        self._shard_copies: dict[tuple[str, ParameterKey], torch.Tensor] = {}
        self._shard_updates: dict[str, int] = {}
        """For each sharded optimizer, a digest of the settings of all its updates."""
        self._optimizers: weakref.WeakKeyDictionary[Any, tuple[Piece, Piece]] = weakref.WeakKeyDictionary()
        self._scalers: weakref.WeakKeyDictionary[Any, Piece] = weakref.WeakKeyDictionary()
        self._wrappers = 0
        self._posted: set[str] = set()

    def install(self) -> None:
        reason = "the ranks' copies are compared"
        self.pieces.install()
        registry.wrap("torch.optim:Optimizer.add_param_group", self._add_group, reason)
        registry.wrap("torch.amp:GradScaler.__init__", self._make_scaler, reason)
        register_optimizer_step_post_hook(self._note_update)

    def _note_update(self, optimizer: Any, *_: Any) -> None:
        with unobserved():
            if self._parameters.has_shards:
                name, settings = shards_of(optimizer), settings_of(optimizer, *optimizer.param_groups)
                self._shard_updates[name] = history.mix(self._shard_updates.get(name, 0), 1, settings)

    def note_shard_copy(self, group: str, parameter: ParameterKey, shard: torch.Tensor) -> None:
        self._shard_copies[group, parameter] = shard

    def _add_group(self, add: Any, optimizer: Any, param_group: Any) -> None:
        add(optimizer, param_group)
        name, stack, new = type(optimizer).__name__, here(), self.pieces.new
        if optimizer not in self._optimizers:
            settings, moments = f"{name}.param_groups", f"{name}.state"
            self._optimizers[optimizer] = new("settings", settings, stack), new("moments", moments, stack)
        self.pieces.note_trained(optimizer.param_groups[-1]["params"], stack)

    def _make_scaler(self, construct: Any, scaler: Any, /, *args: Any, **kwargs: Any) -> None:
        construct(scaler, *args, **kwargs)
        self._scalers[scaler] = self.pieces.new("loss_scale", "GradScaler.scale", here())

    def note_wrap(self, wrapper: Any, group: str) -> None:
        self._group = self._group or group
        with unobserved():
            self.pieces.note_wrap(wrapper, wrapper.module, self._wrappers, group)
        self._wrappers += 1

    def before_forward(self) -> None:
        """DDP is about to overwrite the buffers."""
        self._take("forward", lambda: self._tensors(only_broadcast=True))

    def before_backward(self) -> None:
        self._take(
            "backward", lambda: (*self._tensors(only_broadcast=False), *self._others(), *self._shards())
        )

    def _take(self, moment: str, find: Callable[[], Any]) -> None:
        count = self.collectives[self._group] if self._group else self.collectives.total()
        if (label := f"{moment} {self._group} {count}") in self._posted:
            return
        self._posted.add(label)
        with unobserved():
            found = list(find())
            digests = iter(self.digest([tensor for _, tensors in found for tensor in tensors]))
            trained = {
                id(p) for each in self._optimizers for group in each.param_groups for p in group["params"]
            }
            rows = [
                {
                    # Tensors of different sizes are no copies of each other.
                    "key": f"{piece.group} {piece.identity} {sum(tensor.numel() for tensor in tensors)}",
                    "name": self.pieces.full_name(piece),
                    "is_weight": piece.kind == "weight" and (bool(piece.group) or id(tensors[0]) in trained),
                    "digest": history.mix(*(next(digests) for _ in tensors)),
                }
                for piece, tensors in found
            ]
        if rows:
            self.post("state", label=label, is_whole=moment == "backward", rows=rows)

    def _tensors(self, only_broadcast: bool) -> Iterator[tuple[Piece, list[torch.Tensor]]]:
        for piece in self.pieces:
            if not piece.is_exempt and (piece.is_broadcast or not only_broadcast):
                tensor = piece.tensor()
                if tensor is not None and _has_values(tensor):
                    yield piece, [tensor]

    def _others(self) -> Iterator[tuple[Piece, list[torch.Tensor]]]:
        for optimizer, (settings, moments) in self._optimizers.items():
            values = [group.get(name) for group in optimizer.param_groups for name in optimizer.defaults]
            numbers = [
                float(each) for each in torch_private.tree_leaves(values) if hasattr(each, "__float__")
            ]
            yield settings, [torch.tensor([0.0, *numbers], dtype=torch.float64, device="cpu")]
            states = [optimizer.state.get(p) for group in optimizer.param_groups for p in group["params"]]
            leaves = torch_private.tree_leaves(states)
            yield moments, [each for each in leaves if torch.is_tensor(each) and _has_values(each)]
        for scaler, piece in self._scalers.items():
            yield piece, torch_private.scaler_state(scaler)[:1]

    def _shards(self) -> Iterator[tuple[Piece, list[torch.Tensor]]]:
        def piece(name: str, group: str) -> Piece:
            return Piece("weight", name, NOWHERE, name, group=group)

        for (group, parameter), shard in self._shard_copies.items():
            yield piece(parameter.name, group), [shard]
        for name, digest in self._shard_updates.items():
            yield piece(name, "all"), [torch.tensor([digest % 2**53], dtype=torch.float64, device="cpu")]


def _has_values(tensor: torch.Tensor) -> bool:
    if torch_private.is_sharded(tensor) or tensor.is_meta or tensor.is_quantized or not tensor.numel():
        return False
    return tensor.layout is not torch.strided or tensor.untyped_storage().nbytes() > 0
