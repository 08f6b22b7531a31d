"""Runs meta kernels, and corrects those whose results differ from the CPU's.

A wrong stride matters, since it decides whether a later `view` raises.
`tests/observe/kernel_comparison.py` finds the differences.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ddplint.observe.values.operator_names import table
from ddplint.observe.values.operators import Operator
from ddplint.patches.torch_private import suggest_memory_format, tree_map

Kernel = Callable[[], Any]
Arguments = dict[str, Any]


def run(func: Any, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """The tensors among the arguments are on the meta device already."""
    if "device" in op.arguments:
        kwargs = {**kwargs, "device": torch.device("meta"), "pin_memory": None}
    arguments = op.bind(args, kwargs)
    if op.key in _CORRECTIONS:
        result = _CORRECTIONS[op.key](lambda: func(*args, **kwargs), arguments)
    else:
        result = func(*args, **kwargs)
    if (
        wanted := arguments.get("output_mask")
    ) is not None:  # They also give the gradients that nobody asked for.
        return tuple(x if i >= len(wanted) or wanted[i] else None for i, x in enumerate(result))
    return result


def _keep_channels_last(kernel: Kernel, arguments: Arguments) -> Any:
    result = kernel()
    for image in (arguments.get(name) for name in ("self", "input", "weight")):
        if image is not None and (order := suggest_memory_format(image)) is not torch.contiguous_format:
            return tree_map(functools.partial(_in_order, order), result)
    return result


def _in_order(order: torch.memory_format, tensor: torch.Tensor | None) -> torch.Tensor | None:
    return tensor.contiguous(memory_format=order) if tensor is not None and tensor.dim() > 3 else tensor


def _last_in_column_order(kernel: Kernel, arguments: Arguments) -> tuple[torch.Tensor, ...]:
    *others, last = kernel()
    return *others, last.mT.contiguous().mT if last.dim() > 1 else last


def _no_statistics_in_eval(kernel: Kernel, arguments: Arguments) -> tuple[torch.Tensor, ...]:
    output, *statistics = kernel()
    return output, *(saved if arguments["training"] else saved.new_empty(0) for saved in statistics)


def _like_self(kernel: Kernel, arguments: Arguments) -> torch.Tensor:
    return arguments["self"].new_empty(arguments["self"].shape)


def _grouped_product(kernel: Kernel, arguments: Arguments) -> torch.Tensor:
    """The meta kernel accepts only bfloat16, though the real one takes any float."""
    first, second = arguments["self"], arguments["mat2"]
    narrowed = (
        torch.empty_strided(t.shape, t.stride(), dtype=torch.bfloat16, device="meta") for t in (first, second)
    )
    return torch.ops.aten._grouped_mm(*narrowed, arguments["offs"]).to(arguments["out_dtype"] or first.dtype)


_CORRECTIONS: dict[str, Callable[[Kernel, Arguments], Any]] = table({
    """
    convolution convolution_backward channel_shuffle max_unpool2d pixel_shuffle pixel_unshuffle
    reflection_pad2d reflection_pad2d_backward reflection_pad3d reflection_pad3d_backward
    replication_pad2d replication_pad2d_backward replication_pad3d replication_pad3d_backward
    """: _keep_channels_last,
    "_linalg_svd linalg_eig": _last_in_column_order,
    "native_batch_norm _native_batch_norm_legit": _no_statistics_in_eval,
    "glu_backward multilabel_margin_loss_backward": _like_self,
    "_grouped_mm": _grouped_product,
})  # fmt: skip
