"""Which of DDP's options the engine's model covers. Any other is a gap."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ddplint.explore.protocol import Gap
from ddplint.observe.sites import here

_MODELLED = {
    "self", "module", "find_unused_parameters", "static_graph", "broadcast_buffers", "forward_sync_buffers",
    "init_sync", "process_group", "device_mesh", "device_ids", "bucket_cap_mb", "bucket_cap_mb_list",
}  # fmt: skip
_HARMLESS = {
    "output_device", "dim", "check_reduction", "gradient_as_bucket_view", "batched_grad_copy",
    "lazy_bucket_allocation",
}  # fmt: skip
_FIRST_BUCKET_BYTES = 1 << 20
_MEBIBYTE = 1 << 20
_DEFAULT_CAP_MB = 25


def take_unmodelled(options: dict[str, Any]) -> Iterator[Gap]:
    """Removes them from what the constructor was given, since some need a GPU."""
    for name, value in list(options.items()):
        if name not in _MODELLED | _HARMLESS and value is not None and value is not False:
            del options[name]
            yield Gap("unmodelled", f"DDP's option `{name}` is not modelled", here())


def bucket_limits(options: dict[str, Any]) -> list[int]:
    """As DistributedDataParallel.__init__ sets them: the first is small, unless the job names a size."""
    if sizes := options.get("bucket_cap_mb_list"):
        return [int(size * _MEBIBYTE) for size in sizes]
    if (size := options.get("bucket_cap_mb")) is not None:
        return [int(size * _MEBIBYTE)]
    return [_FIRST_BUCKET_BYTES, _DEFAULT_CAP_MB * _MEBIBYTE]
