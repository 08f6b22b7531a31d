"""Makes up values in the range that an operator guarantees. The same seed gives the same values."""

from __future__ import annotations

import enum
import functools
import math

import torch

from ddplint.observe.values.call import Call
from ddplint.observe.values.operator_names import named, table

_MAX_WINDOW = 1 << 16
_STOCK = 8 * _MAX_WINDOW


class Range(enum.Enum):
    ANY = enum.auto()
    NONNEGATIVE = enum.auto()
    PROBABILITY = enum.auto()
    NONPOSITIVE = enum.auto()


NOT_NEGATIVE = (Range.NONNEGATIVE, Range.PROBABILITY)
_RANGES = table({
    "_softmax _safe_softmax sigmoid sigmoid_ rand rand_like": Range.PROBABILITY,
    "_log_softmax": Range.NONPOSITIVE,
    """
    abs abs_ exp exp_ relu relu_ sqrt sqrt_ rsqrt softplus var std norm linalg_vector_norm _foreach_norm
    huber_loss mse_loss multilabel_margin_loss_forward smooth_l1_loss soft_margin_loss
    """: Range.NONNEGATIVE,
    # Given the log-probabilities, the targets from 0 to 1 and the positive weights that they are meant for.
    """
    binary_cross_entropy binary_cross_entropy_with_logits multi_margin_loss
    nll_loss_forward nll_loss2d_forward
    """: Range.NONNEGATIVE,
})  # fmt: skip
_KEEPS_SIGN = named("mean sum max min amax amin cat clone _to_copy copy_ _foreach_copy_")
_ARITHMETIC = named("add add_ mul mul_ div div_")
_POWERS = named("pow pow_")


def range_of(call: Call) -> Range:
    key = call.op.key
    if key in _RANGES:
        return _RANGES[key]
    if key in _POWERS:
        is_nonnegative = isinstance(call.args[1], (int, float)) and call.args[1] % 2 == 0
    elif key in _KEEPS_SIGN or key in _ARITHMETIC:
        is_nonnegative = False not in [facts.nonnegative for facts in call.read_facts]
        if is_nonnegative and key in _ARITHMETIC:
            numbers = (*call.args, *call.kwargs.values())
            is_nonnegative = all(number >= 0 for number in numbers if isinstance(number, (int, float)))
    else:
        return Range.ANY
    return Range.NONNEGATIVE if is_nonnegative else Range.ANY


def values(shape: tuple[int, ...], seed: int, within: Range) -> torch.Tensor:
    """Not to be written to: drawing many values is slow, so they may be a window into a stock."""
    size = math.prod(shape)
    if size <= _MAX_WINDOW:
        start = seed % (_STOCK - _MAX_WINDOW)
        noise = _stock()[start : start + size].view(shape)
    else:
        noise = _normal(shape, seed)
    if within is Range.ANY:
        return noise
    if within is Range.PROBABILITY:
        return noise.sigmoid()
    return noise.exp() if within is Range.NONNEGATIVE else -noise.exp()


def _normal(shape: tuple[int, ...], seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.empty(shape, dtype=torch.float32, device="cpu").normal_(0, 0.5, generator=generator)


@functools.cache
def _stock() -> torch.Tensor:
    return _normal((_STOCK,), 0)
