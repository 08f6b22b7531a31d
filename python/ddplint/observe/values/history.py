"""Digests that are equal, in any process, where the values of two tensors are equal.

A real tensor's digest is a hash of its bytes. A hollow one has no bytes, so its digest is its
history: a hash of the operator that wrote it, of that one's plain arguments and of its inputs'
digests. Either stands for the elements in row-major order, whatever the shape and the strides.

A history is kept on the storage, with the place in it that was written. A later write to only a
part of the storage is kept beside it, so that each row of a gathered buffer has its own.
"""

from __future__ import annotations

import ctypes
import zlib
from typing import Any

import torch

from ddplint.observe.values import taint
from ddplint.observe.values.taint import Facts, Place
from ddplint.patches.torch_private import unobserved

MAX_HASHED_ELEMENTS = 1 << 20
SAMPLED_ELEMENTS = 1 << 14
"""How many stand for a real tensor that is too large to hash whole."""
MAX_PARTS = 512
"""Past this a storage's parts are merged into one history, since each new part is compared with all."""
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_UNCACHED_BYTES = 64
"""Counters and scalars are also written where no dispatch mode sees it."""


def mix(*parts: int | tuple[Any, ...]) -> int:
    """Only for integers and tuples of them, whose hashes Python does not vary between processes."""
    return hash(parts)


def of_text(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def of_constant(value: complex) -> int:
    """The history of a hollow tensor that was filled with one value."""
    return of_text(repr(complex(value)))


ALL_ZERO, ALL_ONE = of_text("all zero"), of_text("all one")
UNIFORM = {ALL_ZERO: 0, ALL_ONE: 1}
"""The histories of hollow tensors whose elements are known: see `comparisons`."""


def digest(tensor: torch.Tensor) -> int:
    with unobserved():
        tensor = taint.local(tensor)
        return look_up(tensor, taint.facts(tensor))


def set_digest(tensor: torch.Tensor, value: int) -> None:
    """Say that something unseen wrote `tensor`. A real one ignores `value`, and will be hashed again."""
    with unobserved():
        tensor = taint.local(tensor)
        note_write(tensor, taint.facts(tensor), value)


def look_up(tensor: torch.Tensor, facts: Facts) -> int:
    """`digest`, for callers that no mode is watching."""
    if not facts.hollow:
        return _of_real(tensor, facts)
    place = place_of(tensor)
    if not facts.parts:
        return _of_view(facts.history, facts.place, place)
    if place in facts.parts:
        return facts.parts[place]
    touched = sorted((part, value) for part, value in facts.parts.items() if overlap(part, place))
    if len(touched) == 1 and _contains(touched[0][0], place):
        return _of_view(touched[0][1], touched[0][0], place)
    if _fill_it_all([part for part, _ in touched], place):
        return mix(*touched)
    untouched = _of_view(facts.history, facts.place, place)
    return mix(untouched, *touched) if touched else untouched


def note_write(tensor: torch.Tensor, facts: Facts, value: int) -> None:
    if not facts.hollow:
        forget_bytes(facts)
    elif covers(tensor):
        facts.history, facts.place, facts.parts = value, place_of(tensor), None
    elif tensor.numel():
        place, parts = place_of(tensor), facts.parts or {}
        if place not in parts:
            parts = {part: kept for part, kept in parts.items() if not _contains(place, part)}
            if len(parts) >= MAX_PARTS or any(overlap(part, place) for part in parts):
                facts.history, parts = mix(facts.history, *sorted(parts.items())), {}
        parts[place] = value
        facts.parts = parts


def forget_bytes(facts: Facts) -> None:
    """After a write: a real tensor has to be hashed again."""
    if not facts.hollow:
        facts.place = ()


def covers(tensor: torch.Tensor) -> bool:
    """Whether a write to it leaves nothing of its storage as it was."""
    return tensor.layout is torch.strided and tensor.nbytes >= tensor.untyped_storage().nbytes()


def place_of(tensor: torch.Tensor) -> Place:
    size = tensor.itemsize
    start = tensor.storage_offset() * size
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    shape, stride = tensor.shape, tensor.stride()
    span = 1 + sum([(length - 1) * step for length, step in zip(shape, stride, strict=True)])
    return start, start + span * size, *shape, *stride


def overlap(first: Place, second: Place) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def _fill_it_all(parts: list[Place], whole: Place) -> bool:
    """As the rows of a gather do, after which it does not matter what each rank had there."""
    inside = [part[1] - part[0] for part in parts if len(part) == 2 and _contains(whole, part)]
    return bool(inside) and sum(inside) == whole[1] - whole[0]


def _contains(outer: Place, inner: Place) -> bool:
    return len(outer) == 2 and outer[0] <= inner[0] and inner[1] <= outer[1]


def _of_view(history: int, written: Place, view: Place) -> int:
    if view == written or history in UNIFORM:
        return history
    return mix(history, written[2:], view[0] - written[0], view[1] - written[0], view[2:])


def _of_real(tensor: torch.Tensor, facts: Facts) -> int:
    if tensor.is_sparse:
        merged = tensor.coalesce()
        return mix(_of_bytes(merged.indices()), _of_bytes(merged.values()))
    if not _has_bytes(tensor):
        return 0
    # NumPy writes unseen to the memory that it shares, which is the kind that cannot be resized.
    if tensor.nbytes <= _UNCACHED_BYTES or not tensor.untyped_storage().resizable():
        return _of_bytes(tensor)
    if (place := place_of(tensor)) != facts.place:
        facts.history, facts.place = _of_bytes(tensor), place
    return facts.history


def _has_bytes(tensor: torch.Tensor) -> bool:
    if tensor.layout is not torch.strided or tensor.is_nested or not tensor.is_cpu:
        return False
    try:
        return tensor.untyped_storage().data_ptr() != 0  # FSDP frees the storage of a tensor that lives on.
    except (RuntimeError, NotImplementedError):  # It only wraps other tensors.
        return False


def _of_bytes(tensor: torch.Tensor) -> int:
    if (size := tensor.numel()) > MAX_HASHED_ELEMENTS:
        step = size // SAMPLED_ELEMENTS | 1  # An odd step does not stay in one column.
        integers = tensor.detach().view(_INTEGERS.get(tensor.itemsize, tensor.dtype))  # `take` lacks float8.
        tensor = integers.take(torch.arange(0, size, step, device="cpu"))
    elif not tensor.is_contiguous():
        tensor = tensor.detach().contiguous()
    # `numpy()` would forbid resizing the storage from then on.
    return zlib.crc32(ctypes.string_at(tensor.data_ptr(), tensor.nbytes))
