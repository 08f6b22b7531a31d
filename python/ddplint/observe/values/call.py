"""One call of an operator, with its tensors sorted into those that it reads and those that it writes."""

from __future__ import annotations

from typing import Any

import torch

from ddplint.observe.values import history, taint
from ddplint.observe.values.operators import Operator


class Call:
    __slots__ = (
        "_digests", "args", "func", "has_hollow", "inputs", "is_exact", "known", "kwargs", "op", "read",
        "read_facts", "reads_hollow", "targets",
    )  # fmt: skip

    def __init__(self, func: Any, op: Operator, args: Any, kwargs: dict[str, Any]) -> None:
        self.func, self.op, self.args, self.kwargs = func, op, args, kwargs
        self.inputs = self.read = taint.tensors_in((*args, *kwargs.values()) if kwargs else args)
        self.known = self.read_facts = [taint.facts(tensor) for tensor in self.inputs]
        self.has_hollow = self.reads_hollow = True in [facts.hollow for facts in self.known]
        self.targets: list[torch.Tensor] = []
        """The tensors that it writes in place."""
        self.is_exact = False
        """The result is what real weights would give, though inputs are hollow."""
        self._digests: list[int] | None = None
        if op.written or op.unread:
            bound = op.bind(args, kwargs)
            self.targets = taint.tensors_in([bound.get(name) for name in op.written])
            if op.unread:
                self.read = taint.tensors_in([bound.get(a) for a in op.arguments if a not in op.unread])
                self.read_facts = [taint.facts(tensor) for tensor in self.read]
                self.reads_hollow = True in [facts.hollow for facts in self.read_facts]

    def run(self) -> Any:
        """With torch's own kernel."""
        return self.func(*self.args, **self.kwargs)

    def arguments(self) -> dict[str, Any]:
        return self.op.bind(self.args, self.kwargs)

    def digests(self) -> list[int]:
        """Of the tensors that it reads, as they were when first asked for."""
        if self._digests is None:
            self._digests = list(map(history.look_up, self.read, self.read_facts))
        return self._digests
