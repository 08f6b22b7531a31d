"""The shapes, strides and dtypes of an operator's results, from its meta kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from ddplint.observe import history, taint
from ddplint.observe.call import Call
from ddplint.observe.operator_names import named
from ddplint.observe.operators import Operator
from ddplint.patches.torch_private import tree_map

TAKES_MASKS = named("index")
_META_ONLY_IN_BFLOAT16 = named("_grouped_mm")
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
            return _infer(self._func, self._op, *self._arguments)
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


def _infer(func: Any, op: Operator, args: Any, kwargs: Any) -> Any:
    narrowed = args[0].dtype if op.key in _META_ONLY_IN_BFLOAT16 else None

    def to_meta(value: Any) -> Any:
        if not isinstance(value, Layout):
            return value
        dtype = torch.bfloat16 if value.dtype is narrowed else value.dtype
        return torch.empty_strided(value.shape, value.stride, dtype=dtype, device="meta")

    def to_layout(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(to_layout, value))
        if value is None or isinstance(value, torch.Tensor):
            return None if value is None else layout_of(value.to(narrowed or value.dtype))
        raise TypeError("the result is not made of tensors")

    args, kwargs = tree_map(to_meta, (args, kwargs), is_leaf=lambda value: isinstance(value, Layout))
    if "device" in op.arguments:
        kwargs = {**kwargs, "device": torch.device("meta"), "pin_memory": None}
    layouts = to_layout(func(*args, **kwargs))
    if "output_mask" in op.arguments:  # Meta kernels also return the gradients that nobody asked for.
        wanted = op.bind(args, kwargs)["output_mask"]
        layouts = tuple(x if i >= len(wanted) or wanted[i] else None for i, x in enumerate(layouts))
    return layouts
