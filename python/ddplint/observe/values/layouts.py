"""The shapes, strides and dtypes of an operator's results, from its meta kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from ddplint.observe.values import history, meta_kernels, taint
from ddplint.observe.values.call import Call
from ddplint.observe.values.operator_names import named
from ddplint.observe.values.operators import Operator
from ddplint.patches.torch_private import tree_map

TAKES_MASKS = named("index")
_PLAIN = frozenset({
    bool, int, float, complex, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format
})  # fmt: skip
"""The types of the arguments that can be hashed, and that print alike in every process."""
_NOT_ABOUT_VALUES = ("device", "pin_memory", "non_blocking", "memory_format", "layout", "generator")


class Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    is_floating: bool
    size: int
    span: int
    """How many elements its storage needs."""

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device="cpu")


def layout_of(tensor: torch.Tensor) -> Layout:
    return _layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


@functools.lru_cache(4096)
def _layout(shape: tuple[int, ...], stride: tuple[int, ...], dtype: torch.dtype) -> Layout:
    span = 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))
    return Layout(shape, stride, dtype, dtype.is_floating_point or dtype.is_complex, math.prod(shape), span)


class Signature:
    """What all calls share that differ only in the values of their tensors."""

    def __init__(self, func: Any, op: Operator, args: Any, kwargs: dict[str, Any]) -> None:
        arguments = {
            name: value for name, value in op.bind(args, kwargs).items() if name not in _NOT_ABOUT_VALUES
        }
        self.digest = history.of_text(f"{func}{_describe(arguments.items(), with_strides=False)}")
        self._func, self._op = func, op
        self._arguments = _replace_tensors((args, kwargs))

    @functools.cached_property
    def results(self) -> Any:
        """A `Layout` in the place of each tensor in the result; None if only the real kernel can tell."""
        try:
            args, kwargs = tree_map(_to_meta, self._arguments, is_leaf=lambda x: isinstance(x, Layout))
            return _to_layouts(meta_kernels.run(self._func, self._op, args, kwargs))
        except Exception:  # No meta kernel, or bad arguments; the real kernel tells which.
            return None


_signatures: dict[Any, Signature] = {}


def signature_of(call: Call) -> Signature:
    op, args, kwargs = call.op, call.args, call.kwargs
    if op.key in TAKES_MASKS and any(t.dtype is torch.bool for t in taint.tensors_in(args[1])):
        args = (args[0], [part for index in args[1] for part in _as_positions(index)])
    key = (op, _describe(args), _describe(kwargs.items()) if kwargs else ())
    if (found := _signatures.get(key)) is None:
        found = _signatures[key] = Signature(call.func, op, args, kwargs)
    return found


def flatten(layouts: Any) -> list[Layout]:
    if isinstance(layouts, Layout):
        return [layouts]
    return [] if layouts is None else [layout for part in layouts for layout in flatten(part)]


def rebuild(layouts: Any, make: Callable[[Layout], torch.Tensor]) -> Any:
    if isinstance(layouts, Layout):
        return make(layouts)
    return None if layouts is None else type(layouts)(rebuild(part, make) for part in layouts)


def _as_positions(index: torch.Tensor | None) -> tuple[Any, ...]:
    return index.nonzero(as_tuple=True) if index is not None and index.dtype is torch.bool else (index,)


def _describe(values: Iterable[Any], with_strides: bool = True) -> tuple[Any, ...]:
    parts: list[Any] = []
    for value in values:
        if type(value) in _PLAIN:
            parts += type(value), value
        elif isinstance(value, torch.Tensor):
            parts += value.shape, with_strides and value.stride(), value.dtype
        elif isinstance(value, (list, tuple)):
            parts.append(_describe(value, with_strides))
    return tuple(parts)


def _replace_tensors(value: Any) -> Any:
    """With layouts, so that the cache keeps no tensor alive."""
    if isinstance(value, dict):
        return {name: _replace_tensors(part) for name, part in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map(_replace_tensors, value))
    if isinstance(value, torch.Generator):
        return None
    return layout_of(value) if isinstance(value, torch.Tensor) else value


def _to_meta(value: Any) -> Any:
    if isinstance(value, Layout):
        return torch.empty_strided(value.shape, value.stride, dtype=value.dtype, device="meta")
    return value


def _to_layouts(result: Any) -> Any:
    if isinstance(result, (list, tuple)):
        return type(result)(map(_to_layouts, result))
    if result is None or isinstance(result, torch.Tensor):
        return None if result is None else layout_of(result)
    raise TypeError("the result is not made of tensors")
