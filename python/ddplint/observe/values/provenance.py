"""Works out the history of an operator's result."""

from __future__ import annotations

import torch

from ddplint.observe.values import history
from ddplint.observe.values.call import Call
from ddplint.observe.values.layouts import Signature
from ddplint.observe.values.operator_names import named, table

_COPIES = named("clone _to_copy copy_ _foreach_copy_ lift_fresh_copy")
_FILLS: dict[str, int | str] = table({
    "zeros zeros_like new_zeros zero_ _foreach_zero_": 0,
    "ones ones_like new_ones": 1,
    "full full_like new_full": "fill_value",
    "fill_": "value",
})  # fmt: skip
"""Each with its value, or the name of the argument that holds it."""


def history_of(call: Call, signature: Signature) -> int:
    """Ask once for each call, and before it writes: a random operator moves its generator here."""
    op = call.op
    if op.key in _COPIES:
        return _of_copy(call)
    if op.key in _FILLS and not call.read:
        value = _FILLS[op.key]
        return history.of_constant(call.arguments()[value] if isinstance(value, str) else value)
    if op.is_seeded and op.uses_generator(arguments := call.arguments()):
        drawn = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=arguments.get("generator"))
        return history.mix(signature.digest, int(drawn), *call.digests())
    return history.mix(signature.digest, *call.digests())


def _of_copy(call: Call) -> int:
    source, digest = call.read[0], call.digests()[0]
    target = call.targets[0] if call.targets else source
    if target.numel() != source.numel():
        digest = history.mix(digest, tuple(source.shape), tuple(target.shape))
    dtype = call.kwargs.get("dtype") or target.dtype
    return digest if dtype is source.dtype else history.mix(digest, history.of_text(str(dtype)))
