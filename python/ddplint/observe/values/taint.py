"""What is known about a tensor's values: one record, kept on its storage so that views share it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

if TYPE_CHECKING:
    from ddplint.observe.sharding.portions import Portion
    from ddplint.observe.sites import Stack
    from ddplint.observe.state.replicas import Copy
    from ddplint.programs.watched import Watch

DATA = 1 << 0
"""Passed to a wrapper."""
LOCAL = 1 << 1
"""May differ between ranks."""
AGREED = 1 << 2
"""Came out of a collective."""
INVENTED = 1 << 3
"""Made up, in place of a result that needs hollow values."""
GRADIENT = 1 << 4
"""Read from `.grad`."""
COUNTER = 1 << 5
PARTIAL = 1 << 6
"""Comes from this rank's part of a reduce-scatter."""
UNWRAPPED = 1 << 7
"""Read from the `.grad` of a parameter that no wrapper reduces."""
FIRST_DRAW = 1 << 8
"""This bit and each higher one stands for one site that draws random numbers."""

HOST = -1
"""The `device` of a value in host memory."""
Place = tuple[int, ...]
"""Where a view lies in its storage: first byte and end, then shape and strides unless it is contiguous."""


class Facts:
    __slots__ = (
        "bits", "born_in", "copies", "device", "history", "hollow", "is_blank", "is_fixed", "is_freed",
        "is_gradient", "is_state", "made_at", "nonnegative", "origins", "parts", "place", "portions",
        "subject", "watch", "written_at",
    )  # fmt: skip

    def __init__(self) -> None:
        self.bits = 0
        """What the values depend on: `DATA`, `LOCAL` and the other bits above."""
        self.hollow = False
        """The memory holds no values, and must not be touched."""
        self.nonnegative = False
        """The real values could not be negative, so invented ones must not be."""
        self.watch: Watch | None = None
        """Told what a draw or a counter is compared with."""
        self.written_at: Stack | None = None
        """Where a gradient was changed in place by something that differs between ranks."""
        self.is_blank = False
        """It was made empty or of zeros, and nothing has written to it since."""
        self.is_fixed = False
        """A made-up input that is the same in every step and on every rank, and so is not data."""
        self.device: int | None = None
        """The index of the made-up GPU that the value is on, `HOST`, or None if that is not known."""
        self.is_state = False
        """It belongs to a parameter or a buffer."""
        self.portions: Sequence[Portion] = ()
        """Whose gradient lies where in the storage, in ascending order: see `portions.py`."""
        self.is_freed = False
        """A hollow storage has been resized to nothing."""
        self.copies: tuple[Copy, ...] = ()
        """The pieces of state that it holds. This field and the next are for `replicas.py`."""
        self.origins = 0
        """A bit for each piece of state that the values were computed from."""
        self.is_gradient = False
        """It is a parameter's `.grad`."""
        self.made_at: Stack | None = None
        """Of a tensor that was made with `requires_grad=True`, or that Lightning logged."""
        self.subject: int | None = None
        """Of a truth value that comes from testing data against a limit, a digest of the two."""
        self.born_in = 0
        """The serial of the module's call that made it: see `replay/journal.py`."""
        self.history = 0
        """The digest of the view at `place`. These three fields are for `history.py`."""
        self.place: Place = ()
        self.parts: dict[Place, int] | None = None


_without_storage = WeakIdKeyDictionary()
"""The facts of sparse tensors. An attribute of the tensor would be pickled with it."""


def facts(tensor: torch.Tensor) -> Facts:
    try:
        storage: Any = tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return _without_storage.setdefault(tensor, Facts())
    found = getattr(storage, "ddplint_facts", None)
    if found is None:
        if wraps_tensors(type(tensor)):
            return facts(local(tensor))
        found = storage.ddplint_facts = Facts()
    return found


def wraps_tensors(kind: type) -> bool:
    """Whether it is a subclass, such as `DTensor`, that keeps its values in an ordinary tensor."""
    return hasattr(kind, "__tensor_flatten__")


def local(tensor: Any) -> torch.Tensor:
    """The ordinary tensor that holds the values."""
    while wraps_tensors(type(tensor)):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    return tensor


def of(tensor: torch.Tensor) -> int:
    return facts(tensor).bits


def put(tensor: torch.Tensor, bits: int) -> None:
    facts(tensor).bits = bits


def add(tensor: torch.Tensor, bits: int) -> None:
    facts(tensor).bits |= bits


def mark_gradient(tensor: torch.Tensor) -> None:
    """From here on its bits tell what the job has done to it."""
    known = facts(tensor)
    known.bits, known.is_gradient = GRADIENT | known.bits & PARTIAL, True


def mark_fixed(tensor: torch.Tensor) -> None:
    facts(tensor).is_fixed = True


def is_fixed(tensor: torch.Tensor) -> bool:
    return facts(tensor).is_fixed


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found
