"""runtime/ledger.h, the one matcher of collectives. That header documents each call."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

RUNTIME = "libddplint_runtime.so"
ANY_RANK = -1
_STATES = ("level", "waiting", "deadlock", "abandoned", "mismatch")
_TABLE = c_void_p, c_size_t
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "ledger_open": (c_void_p, c_int),
    "ledger_issue": (c_int, c_void_p, c_int, c_char_p, *_TABLE, c_char_p, c_int64, *_TABLE * 2, c_void_p),
    "ledger_make_group": (c_int, c_void_p, c_int, c_char_p, c_char_p, c_int64),
    "ledger_message": (c_int, c_void_p, c_int, c_char_p, c_bool, c_int, c_char_p, c_int64, c_void_p),
    "ledger_finish": (c_int, c_void_p, c_int),
    "ledger_state": (c_int, c_void_p),
    "ledger_pending": (c_int64, c_void_p, c_int),
    "ledger_is_awaited": (c_bool, c_void_p, c_int),
    "ledger_mixing": (c_int64, c_void_p, c_void_p),
    "ledger_close": (None, c_void_p),
}


def find_library(name: str) -> Path | None:
    """Among the folders that the command names."""
    paths = (Path(folder, name) for folder in os.environ["DDPLINT_LIBRARIES"].split("\n"))
    return next(filter(Path.exists, paths), None)


@functools.cache
def load_library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(find_library(RUNTIME) or RUNTIME))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, f"ddplint_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _table(kind: Any, numbers: Sequence[int]) -> tuple[Any, int]:
    return (kind * len(numbers))(*numbers), len(numbers)


class Ledger:
    def __init__(self, ranks: int) -> None:
        self._library, self._ranks = load_library(), ranks
        self._handle = self._library.ddplint_ledger_open(ranks)
        self._parameters: dict[str, int] = {}
        weakref.finalize(self, self._library.ddplint_ledger_close, self._handle)

    def issue(
        self,
        rank: int,
        group: str,
        members: Sequence[int],
        signature: str,
        number: int,
        splits: Sequence[int] = (),
        carries: Sequence[tuple[int, int, str]] = (),
    ) -> list[int]:
        """Returns the numbers of the calls that have now met, as `message` does."""
        portions: list[int] = []
        for begin, end, name in carries:
            portions += begin, end, self._parameters.setdefault(name, len(self._parameters))
        call = (rank, group.encode(), *_table(c_int, members), signature.encode(), number)
        contents = (*_table(c_int64, splits), *_table(c_int64, portions))
        return self._match(self._library.ddplint_ledger_issue, call + contents)

    def make_group(self, rank: int, name: str, members: Sequence[int], number: int) -> None:
        arguments = (rank, name.encode(), str(members).encode(), number)
        self._require(self._library.ddplint_ledger_make_group(self._handle, *arguments))

    def message(
        self, rank: int, group: str, sends: bool, peer: int, signature: str, number: int
    ) -> list[int]:
        arguments = (rank, group.encode(), sends, peer, signature.encode(), number)
        return self._match(self._library.ddplint_ledger_message, arguments)

    def finish(self, rank: int) -> None:
        self._require(self._library.ddplint_ledger_finish(self._handle, rank))

    def state(self) -> str:
        return _STATES[self._library.ddplint_ledger_state(self._handle)]

    def pending(self, rank: int) -> int | None:
        number: int = self._library.ddplint_ledger_pending(self._handle, rank)
        return None if number < 0 else number

    def is_awaited(self, rank: int) -> bool:
        return bool(self._library.ddplint_ledger_is_awaited(self._handle, rank))

    def mixing(self) -> tuple[int, list[str]] | None:
        """The call's number, and two parameters that it added up."""
        pair, names = (c_int64 * 2)(), list(self._parameters)
        number: int = self._library.ddplint_ledger_mixing(self._handle, pair)
        return None if number < 0 else (number, [names[each] for each in pair])

    def _match(self, function: Any, arguments: tuple[Any, ...]) -> list[int]:
        matched = (c_int64 * self._ranks)(*[-1] * self._ranks)
        self._require(function(self._handle, *arguments, matched))
        return [number for number in matched if number >= 0]

    def _require(self, status: int) -> None:
        if status:
            raise ValueError(self._library.ddplint_last_error().decode(errors="replace"))
