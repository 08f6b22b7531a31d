"""Runs operators without memory for large tensors.

A hollow tensor is an ordinary CPU tensor over an untouched anonymous mapping, so autograd and user
code treat it like any other. Small results of hollow inputs are invented, because models branch on
them. Everything else is computed for real.
"""

from __future__ import annotations

import functools
import math
import mmap
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from ddplint.observe import taint
from ddplint.observe.operators import Operator
from ddplint.patches.torch_private import tree_map, unobserved

LIMIT = 1 << 16
"""Floating tensors with more elements are hollow. At 2^20, mid-sized gradients alone take gigabytes."""
TRANSIENT_LIMIT = 1 << 22
"""The most elements to compute for real in passing, where only the values can give a result."""
INTEGER_LIMIT = 1 << 26
"""Masks and indices are real up to this size, since control flow depends on them."""
_MAP_NORESERVE = 0x4000
_PROBABILITIES = {"_softmax", "_safe_softmax", "sigmoid"}
_NONNEGATIVE = _PROBABILITIES | {
    "abs", "exp", "relu", "sqrt", "rsqrt", "softplus", "var", "std", "norm", "linalg_vector_norm",
    "_foreach_norm", "binary_cross_entropy", "binary_cross_entropy_with_logits", "rand", "rand_like",
}  # fmt: skip
_KEEPS_SIGN = {"mean", "sum", "max", "min", "amax", "amin", "clone", "_to_copy", "add", "mul", "div", "cat"}


class TooLarge(Exception):
    """An operator needs the values of a tensor that is too large to have any."""


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    is_floating: bool
    is_large: bool
    span: int
    """How many elements its storage needs."""


def is_hollow(tensor: torch.Tensor) -> bool:
    return taint.facts(tensor).hollow


def mark_hollow(tensor: torch.Tensor) -> None:
    taint.facts(tensor).hollow = True
    taint.add(tensor, taint.INVENTED)


class Hollow:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.elements = 0
        self.salt = 0
        """Changing it changes all invented values."""
        self._generator = torch.Generator()
        self._layouts: dict[Any, Any] = {}

    def run(
        self, func: Any, op: Operator, args: Any, kwargs: Any, inputs: list[torch.Tensor], hollow: bool
    ) -> Any:
        if not self.enabled:
            return func(*args, **kwargs)
        for tensor in inputs:
            if tensor.layout is not torch.strided or tensor.is_meta:
                return func(*args, **kwargs)
        if op.written:
            return self._write(op, args, kwargs, inputs) if hollow else func(*args, **kwargs)
        if "sparse" in op.name or getattr(kwargs.get("device"), "type", "cpu") != "cpu":
            return func(*args, **kwargs)
        # Thousands of weights, each allocated in passing, can leave a heap too large to fork.
        limit = LIMIT if op.name.startswith("empty") else TRANSIENT_LIMIT
        if not hollow and not _is_surely_large(op, inputs) and _size_bound(op, args, kwargs, inputs) <= limit:
            result = func(*args, **kwargs)
            return tuple(map(self._shed, result)) if isinstance(result, tuple) else self._shed(result)
        layouts = self._result_layouts(func, op, args, kwargs)
        if layouts is None:
            return self._on_invented_inputs(func, args, kwargs, inputs)
        nonnegative = _is_nonnegative(op, args, inputs)
        if type(layouts) is _Layout and layouts.is_large and layouts.is_floating:  # By far the usual case.
            return self._allocate(layouts, nonnegative)
        flat = _flatten(layouts)
        needs_values = hollow and not op.is_template
        if not needs_values and not any(layout.is_large for layout in flat):
            return func(*args, **kwargs)
        if needs_values and (selected := self._select(func, op, args, kwargs, inputs, flat)):
            return selected[0]
        return _rebuild(layouts, lambda layout: self._make(layout, op.name, nonnegative))

    def filled(self, like: torch.Tensor, value: float) -> torch.Tensor:
        with unobserved():
            if self.enabled and _layout_of(like).is_large:
                return self._allocate(_layout_of(like))
            return torch.full_like(like, value)

    def invented_like(self, like: torch.Tensor) -> torch.Tensor:
        return self._make(_layout_of(like), "", nonnegative=False)

    def _write(self, op: Operator, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> Any:
        bound = op.bind(args, kwargs)
        targets = [bound[name] for name in op.written]
        if op.written == ("self",) and (op.is_pointwise or op.name == "copy_"):
            _check_broadcast(op, targets[0].shape, inputs)
        if op.name == "copy_" and not is_hollow(targets[0]):
            targets[0].copy_(self._invent(_layout_of(targets[0]), op.name, nonnegative=False))
        return None if not op.returns else targets[0] if op.returns == 1 else tuple(targets)

    def _select(
        self, func: Any, op: Operator, args: Any, kwargs: Any, inputs: list[torch.Tensor], flat: list[_Layout]
    ) -> tuple[Any] | None:
        """Indices and masks must be ones that the operator could give, or experts would all look idle."""
        if all(layout.is_floating for layout in flat) or not any(t.is_floating_point() for t in inputs):
            return None
        if "backward" in op.name or "attention" in op.name or "pool" in op.name:
            return None
        if sum(t.numel() for t in inputs) <= TRANSIENT_LIMIT:
            return (self._on_invented_inputs(func, args, kwargs, inputs),)
        if op.is_pointwise and len(flat) == 1 and not flat[0].is_large:
            ordinary = tree_map(lambda a: a.new_full((), 0.5) if isinstance(a, torch.Tensor) else a, args)
            return (self._empty(flat[0]).fill_(func(*ordinary, **kwargs)),)
        return None

    def _on_invented_inputs(self, func: Any, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> Any:
        stand_ins = {}
        for tensor in inputs:
            if is_hollow(tensor) and tensor.numel() > INTEGER_LIMIT:
                raise TooLarge(f"{func} needs the values of a tensor of shape {list(tensor.shape)}")
            if is_hollow(tensor):
                nonnegative = taint.facts(tensor).nonnegative
                stand_ins[id(tensor)] = self._invent(
                    _layout_of(tensor.new_empty(tensor.shape)), "", nonnegative
                )
        args, kwargs = tree_map(lambda a: stand_ins.get(id(a), a), (args, kwargs))
        return tree_map(self._shed, func(*args, **kwargs))

    def _shed(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.numel() > LIMIT and value.layout is torch.strided:
            return self._allocate(_layout_of(value)) if _layout_of(value).is_large else value
        return value

    def _result_layouts(self, func: Any, op: Operator, args: Any, kwargs: Any) -> Any:
        if op.name == "index" and any(t.dtype is torch.bool for t in taint.tensors_in(args[1])):
            args = (args[0], [part for index in args[1] for part in _as_positions(index)])
        key = (op, _signature(args), _signature(kwargs.items()) if kwargs else ())
        if (layouts := self._layouts.get(key, ...)) is ...:
            try:
                layouts = _infer(func, op, args, kwargs)
            except Exception:  # No meta kernel, or bad arguments; the real kernel tells which.
                layouts = None
            self._layouts[key] = layouts
        return layouts

    def _make(self, layout: _Layout, name: str, nonnegative: bool) -> torch.Tensor:
        if layout.is_large:
            return self._allocate(layout, nonnegative)
        tensor = self._invent(layout, name, nonnegative)
        taint.facts(tensor).nonnegative = nonnegative
        return tensor

    @staticmethod
    def _empty(layout: _Layout) -> torch.Tensor:
        return torch.empty_strided(layout.shape, layout.stride, dtype=layout.dtype)

    def _allocate(self, layout: _Layout, nonnegative: bool = False) -> torch.Tensor:
        memory = mmap.mmap(-1, layout.span * layout.dtype.itemsize, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        tensor = torch.frombuffer(memory, dtype=layout.dtype).as_strided_(layout.shape, layout.stride)
        facts = taint.facts(tensor)
        facts.hollow, facts.bits, facts.nonnegative = True, taint.INVENTED, nonnegative
        self.elements += layout.span
        return tensor

    def _invent(self, layout: _Layout, name: str, nonnegative: bool) -> torch.Tensor:
        if not layout.is_floating:
            return self._empty(layout).zero_() if math.prod(layout.shape) <= LIMIT else self._allocate(layout)
        values = self._noise(layout.shape)
        if name in _PROBABILITIES:
            values = values.sigmoid()
        elif nonnegative or name == "_log_softmax":
            values = values.exp() if nonnegative else -values.exp()
        tensor = self._empty(layout)
        return tensor.copy_(values) if 0 not in layout.stride else values.to(layout.dtype, copy=True)

    def _noise(self, shape: tuple[int, ...]) -> torch.Tensor:
        """Not to be written to: drawing many values is slow, so they are a window into a stock."""
        size = math.prod(shape)
        self._generator.manual_seed(self.salt + self.elements)
        if not LIMIT // 16 <= size <= LIMIT:
            return _normal(shape, self._generator)
        start = int(torch.randint(len(_stock()) - size, (), generator=self._generator))
        return _stock()[start : start + size].view(shape)


def _normal(shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float32).normal_(0, 0.5, generator=generator)


@functools.cache
def _stock() -> torch.Tensor:
    return _normal((8 * LIMIT,), torch.Generator().manual_seed(0))


def _layout_of(tensor: torch.Tensor) -> _Layout:
    return _layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


@functools.lru_cache(4096)
def _layout(shape: tuple[int, ...], stride: tuple[int, ...], dtype: torch.dtype) -> _Layout:
    is_floating = dtype.is_floating_point or dtype.is_complex
    is_large = math.prod(shape) > (LIMIT if is_floating else INTEGER_LIMIT)
    span = 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))
    return _Layout(shape, stride, dtype, is_floating, is_large, span)


def _is_nonnegative(op: Operator, args: Any, inputs: list[torch.Tensor]) -> bool:
    if op.name in _NONNEGATIVE or ("loss" in op.name and "backward" not in op.name):
        return True
    if op.name == "pow":
        return isinstance(args[1], (int, float)) and args[1] % 2 == 0
    return (
        op.name in _KEEPS_SIGN
        and all(taint.facts(t).nonnegative for t in inputs)
        and all(a >= 0 for a in args if isinstance(a, float))
    )


def _check_broadcast(op: Operator, target: torch.Size, inputs: list[torch.Tensor]) -> None:
    """The kernel that is left out would have refused."""
    for shape in (tensor.shape for tensor in inputs):
        sizes = zip(reversed(shape), reversed(target), strict=False)
        if len(shape) > len(target) or any(size not in (1, wanted) for size, wanted in sizes):
            raise RuntimeError(f"{op.name} cannot broadcast shape {list(shape)} to shape {list(target)}")


def _is_surely_large(op: Operator, inputs: list[torch.Tensor]) -> bool:
    """As for a small gradient that was expanded. Its result would be computed only to be shed."""
    return op.is_pointwise and any(t.numel() > LIMIT and t.is_floating_point() for t in inputs)


def _size_bound(op: Operator, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> int:
    """A cheap bound on the result's size, which spares small models the slow meta kernels."""
    bound = math.prod(sorted(max(t.numel(), 1) for t in inputs)[-2:])
    if op.is_pointwise and len({t.shape for t in inputs}) == 1:
        bound = inputs[0].numel()
    if op.sizes:
        bound_arguments = op.bind(args, kwargs)
        for size in (bound_arguments.get(name) for name in op.sizes):
            for factor in size if isinstance(size, (list, tuple)) else [size] * 2:
                bound *= max(factor, 1) if isinstance(factor, int) else 1
    return bound


def _as_positions(index: torch.Tensor | None) -> tuple[Any, ...]:
    return index.nonzero(as_tuple=True) if index is not None and index.dtype is torch.bool else (index,)


def _signature(values: Iterable[Any]) -> tuple[Any, ...]:
    parts: list[Any] = []
    for value in values:
        if isinstance(value, torch.Tensor):
            parts += value.shape, value.stride(), value.dtype
        elif isinstance(value, (list, tuple)):
            parts.append(_signature(value))
        elif type(value) is not torch.Generator:
            parts += type(value), value
    return tuple(parts)


def _infer(func: Any, op: Operator, args: Any, kwargs: Any) -> Any:
    """The layouts of an operator's results, from its meta kernel."""
    # This kernel's meta version accepts only bfloat16, though the real one takes any float.
    narrowed = args[0].dtype if op.name == "_grouped_mm" else None

    def to_meta(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        dtype = torch.bfloat16 if value.dtype is narrowed else value.dtype
        return torch.empty_strided(value.shape, value.stride(), dtype=dtype, device="meta")

    def to_layout(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(to_layout, value))
        if value is None or isinstance(value, torch.Tensor):
            return None if value is None else _layout_of(value.to(narrowed or value.dtype))
        raise TypeError("the result is not made of tensors")

    args, kwargs = tree_map(to_meta, (args, kwargs))
    if "device" in op.arguments:
        kwargs = {**kwargs, "device": torch.device("meta"), "pin_memory": None}
    if "generator" in kwargs:
        kwargs = {**kwargs, "generator": None}
    layouts = to_layout(func(*args, **kwargs))
    if "output_mask" in op.arguments:  # Meta kernels also return the gradients that nobody asked for.
        wanted = op.bind(args, kwargs)["output_mask"]
        layouts = tuple(x if i >= len(wanted) or wanted[i] else None for i, x in enumerate(layouts))
    return layouts


def _flatten(layouts: Any) -> list[_Layout]:
    if isinstance(layouts, _Layout):
        return [layouts]
    return [] if layouts is None else [layout for part in layouts for layout in _flatten(part)]


def _rebuild(layouts: Any, make: Any) -> Any:
    if isinstance(layouts, _Layout):
        return make(layouts)
    return None if layouts is None else type(layouts)(_rebuild(part, make) for part in layouts)
