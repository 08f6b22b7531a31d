"""What DDP's buffer broadcast sends, and what it does to the graph of an earlier forward."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ddplint.explore.protocol import Fields
from ddplint.patches import torch_private

_OVERWRITTEN = (
    f"on torch {torch.__version__}, DDP's second forward overwrites buffers that the first one's backward "
    "needs; make one forward of both batches, use SyncBatchNorm, or pass broadcast_buffers=False"
)


def sizes(model: nn.Module) -> str:
    counts: Counter[str] = Counter()
    for buffer in _broadcast(model):
        counts[str(buffer.dtype).removeprefix("torch.")] += buffer.numel()
    return ", ".join(f"{count} x {dtype}" for dtype, count in sorted(counts.items()))


def overwrite(model: nn.Module, position: int, events: list[Fields]) -> bool:
    """Mark the buffers as written if this torch would, so that autograd objects as it really does."""
    if not torch_private.broadcast_bumps_versions(DistributedDataParallel):
        return False
    forwards = (e for e in reversed(events) if "sync" in e and e["wrapper"] == position)
    last = next(forwards, None)
    if last is None or not (last["grad_enabled"] and last["sync"]):
        return False
    # The real SyncBatchNorm does not keep its statistics for backward, but its stand-in does.
    synced = (m for m in model.modules() if isinstance(m, nn.SyncBatchNorm) and m.training)
    spared = {id(buffer) for layer in synced for buffer in layer.buffers()}
    for buffer in _broadcast(model):
        if id(buffer) not in spared:
            torch.autograd.graph.increment_version(buffer)
    return True


@contextlib.contextmanager
def naming_overwrites(were_overwritten: bool) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if were_overwritten and "modified by an inplace operation" in str(error):
            raise RuntimeError(f"{_OVERWRITTEN}\n{error}") from None
        raise


def _broadcast(model: nn.Module) -> Iterator[torch.Tensor]:
    ignored = set(getattr(model, torch_private.IGNORE_LIST, ()))
    for name, buffer in model.named_buffers():
        if name not in ignored and not nn.parameter.is_lazy(buffer):
            yield buffer
