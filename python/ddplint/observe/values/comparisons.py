"""Results that follow from histories alone, which let a script compare hollow replicas.

Tensors of one history are equal, so their difference is zero, and so is its largest element.
A tensor that was merely filled with zeros does not count as known: a backward or an optimizer's
step that capture left out could have changed it.
"""

from __future__ import annotations

import torch

from ddplint.observe.values import history
from ddplint.observe.values.call import Call
from ddplint.observe.values.history import ALL_ZERO, UNIFORM
from ddplint.observe.values.operator_names import named, table

_OF_EQUALS = table(
    {"sub sub_ _foreach_sub _foreach_sub_ dist mse_loss ne lt gt": 0, "eq le ge equal allclose": 1}
)
_OF_UNEQUALS = table({"eq equal allclose": 0, "ne": 1})
_KEEP = {
    0: named("""
        all any amax amin max min mean sum std var norm linalg_vector_norm _foreach_norm count_nonzero
        clone _to_copy abs_ mul mul_ div div_ bitwise_and bitwise_and_ logical_and
    """),
    1: named("all any clone _to_copy bitwise_or bitwise_or_ logical_or"),
}
"""The operators that give this value if it is all that their first input holds."""
_ZEROS = {ALL_ZERO, history.of_constant(0)}


def uniform_result(call: Call) -> int | None:
    """The value, 0 or 1, of every element of the result, if that is known. It sets `call.is_exact`."""
    key, digests = call.op.key, call.digests()
    is_pair = key in _OF_EQUALS and len(digests) == 2 and _are_alike(*call.read)
    value = None
    if is_pair and (digests[0] == digests[1] or set(digests) == _ZEROS):
        value = _OF_EQUALS[key] if call.kwargs.get("alpha", 1) == 1 else None
    elif digests[0] in UNIFORM:
        first = UNIFORM[digests[0]]
        value = first if key in _KEEP[first] else _of_one_element(call)
    if value is not None:
        call.is_exact = True
    elif is_pair and all(facts.hollow for facts in call.read_facts):
        return _OF_UNEQUALS.get(key)
    return value


def _are_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and first.dtype is second.dtype


def _of_one_element(call: Call) -> int | None:
    if not call.op.is_pointwise or call.op.is_seeded or call.op.overwrites or call.op.returns != 1:
        return None
    elements = {}
    for tensor, facts, digest in zip(call.read, call.read_facts, call.digests(), strict=True):
        if digest in UNIFORM:
            elements[id(tensor)] = tensor.new_full((), UNIFORM[digest])
        elif facts.hollow or tensor.dim():
            return None
    value = call.func(*(elements.get(id(arg), arg) for arg in call.args), **call.kwargs).item()
    return int(value == 1) if value in (0, 1) else None
