"""SyncBatchNorm without a GPU: the same collectives, but statistics of the rank's own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ddplint.patches import registry, torch_private

Context = Callable[[], contextlib.AbstractContextManager[Any]]


def install(issuing: Context = contextlib.nullcontext) -> None:
    def forward(layer: Any, x: torch.Tensor) -> torch.Tensor:
        group, features = layer.process_group, layer.num_features
        # As SyncBatchNorm.forward in torch/nn/modules/batchnorm.py decides.
        if not (layer.training and dist.is_initialized() and dist.get_world_size(group) > 1):
            return torch_private.batch_norm_forward(layer, x)
        result = _normalize(layer, x)
        with issuing(), torch_private.unobserved():
            statistics = torch.zeros(2 * features + 1)
            dist.all_gather(
                [statistics.clone() for _ in range(dist.get_world_size(group))], statistics, group
            )

        def reduce(_: Any) -> None:
            with issuing(), torch_private.unobserved():
                dist.all_reduce(torch.zeros(2 * features), group=group)

        if x.requires_grad and result.requires_grad:
            result.register_hook(reduce)
        return result

    reason = "its kernels exist only for GPUs"
    registry.replace("torch.nn:SyncBatchNorm.forward", forward, reason)
    registry.replace(
        "torch.nn.parallel:DistributedDataParallel._passing_sync_batchnorm_handle", lambda *_: None, reason
    )


def _normalize(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """The real layer takes one value for each channel, and keeps no running statistics for its backward."""
    if layer.num_batches_tracked is not None:
        layer.num_batches_tracked.add_(1)
    return torch.batch_norm(x, layer.weight, layer.bias, None, None, True, 0.0, layer.eps, False)
