"""Gives each parameter an identity apart from its name, and remembers where it was made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ddplint.explore.protocol import Fields, ParameterKey
from ddplint.observe.sites import Stack
from ddplint.patches.torch_private import IGNORE_LIST, accumulator, own_parameters

MAX_CONTAINER_DEPTH = 3


@dataclass
class Tracked:
    key: ParameterKey
    tensor: torch.Tensor
    node: Any = None
    """Its accumulator. Holding it keeps autograd from making another, as DDP's hold does."""


class Parameters:
    def __init__(self) -> None:
        self.models: list[nn.Module] = []
        self.fields: dict[ParameterKey, Fields] = {}
        self.by_tensor: dict[int, Tracked] = {}
        self.by_node: dict[Any, Tracked] = {}
        # Keyed by id, with the object in the value so that the id is not reused.
        self.defined_at: dict[int, tuple[Any, Stack]] = {}
        self.frozen_at: dict[int, tuple[Any, Stack]] = {}
        self._generations: Counter[str] = Counter()
        self._scanned: list[nn.Module] = []

    def add_model(self, model: nn.Module, is_scanned: bool = True) -> None:
        """One that is not scanned has its parameters named with `new_key` and `track_as`."""
        if all(model is not known for known in self.models):
            self.models.append(model)
            self._scanned += [model] * is_scanned
        self.scan()

    def new_key(self, name: str, owner: str = "model") -> ParameterKey:
        key = ParameterKey(name, self._generations[name])
        self._generations[name] += 1
        self.fields[key] = {"name": name, "owner": owner}
        return key

    def track_as(self, key: ParameterKey, tensor: torch.Tensor) -> Tracked:
        """Several tensors may have one key, as a shard and its gathered form do."""
        tracked = self.by_tensor.setdefault(id(tensor), Tracked(key, tensor))
        tracked.key = key
        return tracked

    def key_in_model(self, tensor: torch.Tensor) -> ParameterKey | None:
        tracked = self.by_tensor.get(id(tensor))
        return tracked.key if tracked and self.fields[tracked.key]["owner"] == "model" else None

    def is_shard(self, tensor: torch.Tensor) -> bool:
        """Whether FSDP or DeepSpeed holds it, so that its values may differ by rank."""
        tracked = self.by_tensor.get(id(tensor))
        return tracked is not None and "is_shard" in self.fields[tracked.key]

    @property
    def has_shards(self) -> bool:
        return any("is_shard" in fields for fields in self.fields.values())

    def scan(self) -> None:
        """Track whatever the models hold now."""
        for name, tensor, owner in self._held():
            tracked = self.by_tensor.get(id(tensor))
            if tracked is None:
                self._track(name, tensor, owner)
            elif self.fields[tracked.key]["owner"] == "outside":
                self.fields[tracked.key].update(name=name, owner=owner)

    def find(self, tensor: torch.Tensor) -> Tracked | None:
        if id(tensor) not in self.by_tensor and isinstance(tensor, nn.Parameter):
            self.scan()
            if id(tensor) not in self.by_tensor:
                self._track(f"parameter of shape {list(tensor.shape)} outside the model", tensor, "outside")
        return self.by_tensor.get(id(tensor))

    def node(self, tracked: Tracked) -> Any:
        if tracked.node is None:
            tracked.node = accumulator(tracked.tensor)
            self.by_node[tracked.node] = tracked
        return tracked.node

    def owner_of(self, node: Any) -> Tracked | None:
        """The parameter that an accumulator node belongs to."""
        if node not in self.by_node:
            tracked = self.find(node.variable)
            if tracked is None:
                return None
            if tracked.node is not None and not self.is_shard(tracked.tensor):
                tracked = self.renew(tracked)
            tracked.node = node
            self.by_node[node] = tracked
        return self.by_node[node]

    def renew(self, old: Tracked) -> Tracked:
        """The same tensor has a new accumulator, which DDP's hook is not on."""
        fields = self.fields[old.key]
        return self._track(fields["name"], old.tensor, fields["owner"])

    def register(self, model: nn.Module, wrapped: nn.Module) -> tuple[list[ParameterKey], list[ParameterKey]]:
        """The trainable parameters that DDP takes from `wrapped` and those it ignores, by `model`'s names."""
        self.add_model(model)
        ignore_list = set(getattr(wrapped, IGNORE_LIST, ()))
        taken: dict[ParameterKey, None] = {}
        ignored: dict[ParameterKey, None] = {}
        for prefix, module in wrapped.named_modules():
            for name, parameter in module.named_parameters(recurse=False):
                tracked = self.by_tensor[id(parameter)]
                fields = self.fields[tracked.key]
                fields["lazy"] = nn.parameter.is_lazy(parameter)
                if not parameter.requires_grad or tracked.key in taken:
                    continue
                (ignored if f"{prefix}.{name}" in ignore_list else taken)[tracked.key] = None
                fields["sparse"] = isinstance(module, (nn.Embedding, nn.EmbeddingBag)) and module.sparse
                if not fields["lazy"]:
                    fields.update(bytes=parameter.nbytes, dtype=str(parameter.dtype).removeprefix("torch."))
                    self.node(tracked)
        return list(taken), [key for key in ignored if key not in taken]

    def _track(self, name: str, tensor: torch.Tensor, owner: str) -> Tracked:
        key = self.new_key(name, owner)
        for field, stacks in (("defined_at", self.defined_at), ("frozen_at", self.frozen_at)):
            if id(tensor) in stacks:
                self.fields[key][field] = stacks[id(tensor)][1]
        self.by_tensor[id(tensor)] = Tracked(key, tensor)
        return self.by_tensor[id(tensor)]

    def _held(self) -> Iterator[tuple[str, torch.Tensor, str]]:
        for model in self._scanned:
            yield from ((name, tensor, "model") for name, tensor in model.named_parameters())
        for model in self._scanned:
            for prefix, module in model.named_modules():
                for attribute, value in vars(module).items():
                    if value is not own_parameters(module) and attribute not in _MODULE_FIELDS:
                        for name, tensor in _hidden(f"{prefix}.{attribute}".lstrip("."), value, 0):
                            yield name, tensor, "plain_container"


_MODULE_FIELDS = frozenset(vars(nn.Module()))


def _hidden(name: str, value: Any, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    """Trainable tensors that `named_parameters()` cannot see."""
    if isinstance(value, nn.Module):
        yield from value.named_parameters(name)
    elif isinstance(value, torch.Tensor):
        if isinstance(value, nn.Parameter) or (value.requires_grad and value.is_leaf):
            yield name, value
    elif isinstance(value, (list, tuple, dict)) and depth < MAX_CONTAINER_DEPTH:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, (int, float, str)):
                yield from _hidden(f"{name}[{key!r}]", item, depth + 1)
