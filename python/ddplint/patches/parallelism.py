"""Refuses the kinds of parallelism in which the ranks compute different parts of one model."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from ddplint.patches import registry

Arguments = dict[str, Any]


def _has_ranks(name: str) -> Callable[[Arguments], bool]:
    """Frameworks also apply a plan to a mesh of one rank, which splits nothing."""
    return lambda given: given.get(name) is None or given[name].size() > 1


def _exceeds_one(name: str) -> Callable[[Arguments], bool]:
    return lambda given: (given.get(name) or 1) > 1


def _always(given: Arguments) -> bool:
    return True


_MEGATRON = "megatron.core.parallel_state:initialize_model_parallel"
_ENTRIES: list[tuple[str, str, Callable[[Arguments], bool]]] = [
    ("tensor", "torch.distributed.tensor.parallel.api:parallelize_module", _has_ranks("device_mesh")),
    ("tensor", "deepspeed:tp_model_init", _exceeds_one("tp_size")),
    ("tensor", "deepspeed.runtime.engine:DeepSpeedEngine._configure_tensor_parallel", _always),
    ("tensor", "transformers.distributed.mixin:initialize_tensor_parallelism", _always),
    ("tensor", _MEGATRON, _exceeds_one("tensor_model_parallel_size")),
    ("pipeline", "torch.distributed.pipelining.stage:_PipelineStageBase.__init__", _always),
    ("pipeline", "deepspeed.runtime.pipe.module:PipelineModule.__init__", _always),
    ("pipeline", "transformers.distributed.mixin:initialize_pipeline_parallelism", _always),
    ("pipeline", _MEGATRON, _exceeds_one("pipeline_model_parallel_size")),
    ("expert", "deepspeed.moe.layer:MoE.__init__", _exceeds_one("ep_size")),
    ("expert", _MEGATRON, _exceeds_one("expert_model_parallel_size")),
]
"""The kind, the function that sets it up, and whether a call of that splits anything."""


def refusal(kind: str, met: str) -> str:
    return (
        f"it uses {kind} parallelism ({met}), and ddplint checks only data parallelism; "
        f"check it with a {kind}-parallel size of 1"
    )


def install(refuse: Callable[[str], NoReturn]) -> None:
    def check(
        kind: str, name: str, splits: Callable[[Arguments], bool], original: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if splits(inspect.signature(original).bind(*args, **kwargs).arguments):
            refuse(refusal(kind, name.replace(":", ".").removesuffix(".__init__")))
        return original(*args, **kwargs)

    for kind, name, splits in _ENTRIES:
        registry.wrap(name, functools.partial(check, kind, name, splits), "it is refused", optional=True)
