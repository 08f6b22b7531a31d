"""What the dispatch mode needs to know about an aten operator, worked out once from its schema."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch

from ddplint.patches.torch_private import schema

_SIZE_ARGUMENTS = ("size", "repeats", "output_size", "pad", "n", "m", "steps", "num_classes", "num_weights")
# These are tagged as random, but only for the dropout inside them.
_RANDOM_INSIDE = ("attention", "lstm", "gru", "rnn", "dropout", "rrelu")


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    namespace: str
    arguments: tuple[str, ...]
    defaults: dict[str, Any]
    written: tuple[str, ...]
    sizes: tuple[str, ...]
    """Arguments that can make the result larger than the inputs."""
    returns: int
    is_view: bool
    is_template: bool
    """It takes only a shape and a dtype from its first input."""
    is_seeded: bool
    """It takes numbers from a generator, if only for a dropout inside it."""
    is_random: bool
    is_pointwise: bool
    reveals_values: bool
    """Its result's shape, or a Python value that it returns, depends on its inputs' values."""

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **dict(zip(self.arguments, args, strict=False)), **kwargs}


@functools.cache
def describe(func: Any) -> Operator:
    signature, tags = schema(func), func.tags
    namespace, name = signature.name.split("::")
    arguments = signature.arguments
    written = tuple(a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write)
    reshapes = torch.Tag.inplace_view in tags or name in ("_unsafe_view", "set_", "resize_")
    return Operator(
        name=name,
        namespace=namespace,
        arguments=tuple(a.name for a in arguments),
        defaults={a.name: a.default_value for a in arguments if a.has_default_value()},
        written=written,
        sizes=tuple(a.name for a in arguments if a.name in _SIZE_ARGUMENTS),
        returns=len(signature.returns),
        is_view=reshapes or (not written and any(a.alias_info is not None for a in arguments)),
        is_template=name.endswith("_like") or name.startswith("new_"),
        is_seeded=torch.Tag.nondeterministic_seeded in tags,
        is_random=torch.Tag.nondeterministic_seeded in tags and not any(x in name for x in _RANDOM_INSIDE),
        is_pointwise=torch.Tag.pointwise in tags,
        reveals_values=torch.Tag.dynamic_output_shape in tags
        or torch.Tag.data_dependent_output in tags
        or "unique" in name,
    )
