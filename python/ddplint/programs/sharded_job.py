"""Shards a job's model block by block, as its user would on moving it from DDP."""

from __future__ import annotations

import contextlib
import importlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ddplint.job_error import JobError
from ddplint.programs.job import Step

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def shard(model: nn.Module, step: Step, strategy: str) -> tuple[Any, Step]:
    """What the step is given in place of DDP's wrapper, and the step for it."""
    if isinstance(model, nn.parallel.DistributedDataParallel):
        raise JobError(f"--strategy {strategy} needs the bare model, and the job returns it wrapped in DDP")
    if strategy.startswith("zero"):
        return _make_engine(model, step, int(strategy.removeprefix("zero")))
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
    from torch.distributed.fsdp.wrap import CustomPolicy

    units = blocks_of(model)
    if strategy == "fsdp1":
        policy = CustomPolicy(lambda module: module in units)
        device = torch.cuda.current_device()
        return FullyShardedDataParallel(
            model, auto_wrap_policy=policy, use_orig_params=True, device_id=device
        ), step
    mesh = dist.init_device_mesh("cuda", (dist.get_world_size(),))
    for unit in (*units, model):
        fully_shard(unit, mesh=mesh)
    return _LikeDdp(model), step


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """Those that Hugging Face's models name, or else the composite elements of the outermost lists."""
    named = {name for module in model.modules() for name in getattr(module, "_no_split_modules", None) or ()}

    def is_block(module: nn.Module, parent: nn.Module) -> bool:
        if named:
            return type(module).__name__ in named
        is_callable = not isinstance(module, (nn.ModuleList, nn.ModuleDict))
        return isinstance(parent, _CONTAINERS) and is_callable and any(module.children())

    def find(parent: nn.Module) -> Iterator[nn.Module]:
        for child in parent.children():
            yield from [child] if is_block(child, parent) else find(child)

    blocks = list(dict.fromkeys(find(model)))
    everywhere = _uses(model)
    # A parameter that is tied to one outside a block has to stay in the root's unit with it.
    return [
        block for block in blocks if (own := _uses(block)) and all(everywhere[key] == own[key] for key in own)
    ]


def _uses(model: nn.Module) -> Counter[int]:
    return Counter(id(tensor) for module in model.modules() for tensor in module.parameters(recurse=False))


class _LikeDdp:
    """FSDP2 has no wrapper, but a step that was written for DDP may use these two members of one."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        self.module.set_requires_gradient_sync(False)
        try:
            yield
        finally:
            self.module.set_requires_gradient_sync(True)


def _make_engine(model: nn.Module, step: Step, stage: int) -> tuple[Any, Step]:
    engine, *_ = importlib.import_module("deepspeed").initialize(
        model=model,
        optimizer=torch.optim.AdamW(tensor for tensor in model.parameters() if tensor.requires_grad),
        config={"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": stage}},
    )

    def step_and_update(wrapper: Any) -> None:
        if (loss := step(wrapper)) is not None:
            engine.backward(loss)
        engine.step()

    return engine, step_and_update
