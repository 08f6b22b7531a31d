"""The Python objects that a module's code can read or change, to tell later whether any has changed.

Code reaches an object only by names that it spells, so the search follows only those. Objects are
compared by identity, which is quick and errs towards a change.
"""

from __future__ import annotations

import contextvars
import enum
import functools
import itertools
import operator
import re
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import torch
from torch import nn

from ddplint.observe.branches import Entered
from ddplint.observe.sites import is_machinery
from ddplint.patches import torch_private
from ddplint.programs.members import file_of

MAX_ITEMS, MAX_OBJECTS = 1024, 200_000
_UNCHANGING = (
    type(None), int, float, complex, str, bytes, range, slice, frozenset, enum.Enum, re.Pattern,
    torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo, type(...),
)  # fmt: skip
_KEEPING_STATE_OUTSIDE_PYTHON = ("multiprocessing", "ctypes", "torch.jit")
_MODULE_FIELDS = frozenset(vars(nn.Module()))
_ALWAYS_READ = {"forward", "__call__", "__wrapped__"}


class Opaque(Exception):
    """Something can change with no new object to show it, as an iterator or an array does."""


class Surroundings:
    def __init__(self, module: nn.Module, entered: Entered) -> None:
        """`entered` is the code that a call is expected to run."""
        self.codes = frozenset(entered)
        self._names = _ALWAYS_READ.union(*map(_names_in, entered))
        self._dicts: list[dict[Any, Any]] = []
        self._sequences: list[Iterable[Any]] = []
        self._getters: list[Callable[[], Any]] = []
        self._tables: list[Sized] = []
        """Of classes and modules, which may gain a name that is asked for with a default."""
        self._tensors: list[torch.Tensor] = []
        pending: list[Any] = [module, *torch_private.hooks_of_all_modules()]
        for code, variables in entered.items():
            pending += self._watch_names(variables, code.co_names)
        seen: dict[int, Any] = {}
        while pending:
            if not isinstance(value := pending.pop(), _UNCHANGING) and id(value) not in seen:
                seen[id(value)] = value
                pending += self._watch(value)
                if len(seen) > MAX_OBJECTS:
                    raise Opaque
        self._objects, self._forms = self._present_objects(), self._present_forms()

    def is_unchanged(self) -> bool:
        """The caller hides this from the modes."""
        objects = self._present_objects()
        is_same = len(objects) == len(self._objects) and all(map(operator.is_, objects, self._objects))
        return is_same and self._present_forms() == self._forms

    def _present_objects(self) -> list[Any]:
        contents = itertools.chain(map(dict.values, self._dicts), self._sequences)
        return [*itertools.chain.from_iterable(contents), *(get() for get in self._getters)]

    def _present_forms(self) -> list[Any]:
        forms = ((tensor.requires_grad, tensor.shape, tensor.dtype) for tensor in self._tensors)
        return [*forms, *map(len, self._tables)]

    def _watch_table(self, table: Any) -> list[Any]:
        self._tables.append(table)
        return self._watch_names(table, self._names)

    def _watch_names(self, table: Any, names: Iterable[str]) -> list[Any]:
        present = [name for name in names if name in table]
        self._getters += (functools.partial(table.get, name) for name in present)
        return [table[name] for name in present]

    def _watch(self, value: Any) -> Iterable[Any]:
        """Returns what can be reached from it."""
        if isinstance(value, torch.Tensor):
            if nn.parameter.is_lazy(value):
                raise Opaque
            self._tensors.append(value)
            return ()
        if isinstance(value, (dict, list, tuple, set, deque)):
            own: Iterable[Any] = () if _is_of_machinery(type(value)) else self._watch_instance(value)
            return [*self._watch_container(value), *own]
        if isinstance(value, types.FunctionType):
            return self._watch_function(value)
        if isinstance(value, types.ModuleType):
            is_own = not is_machinery(file_of(value))
            return self._watch_table(vars(value)) if is_own else ()
        if isinstance(value, type):
            own = () if _is_of_machinery(value) else self._watch_table(vars(value))
            return [*own, *value.__bases__]
        if isinstance(value, contextvars.ContextVar):
            self._getters.append(functools.partial(value.get, None))
            return [value.get(None)]
        parts = _parts_of_callable(value)
        return self._watch_instance(value) if parts is None else parts

    def _watch_container(self, value: Any) -> Iterable[Any]:
        if len(value) > MAX_ITEMS:
            raise Opaque
        if isinstance(value, dict):
            self._dicts.append(value)
            return dict.values(value)
        self._sequences.append(value)
        return list(value)

    def _watch_function(self, function: types.FunctionType) -> Iterable[Any]:
        if function.__code__ not in self.codes and "__wrapped__" not in vars(function):
            return ()
        cells = [functools.partial(_contents, cell) for cell in function.__closure__ or ()]
        self._getters += cells
        own = self._watch_names(vars(function), self._names)
        return [*own, function.__defaults__, *(get() for get in cells)]

    def _watch_instance(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if isinstance(value, Iterator) or kind.__module__.startswith(_KEEPING_STATE_OUTSIDE_PYTHON):
            raise Opaque
        if kind.__module__.startswith("ddplint."):
            return ()
        slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
        getters = [functools.partial(getattr, value, name, None) for name in slots if name in self._names]
        self._getters += getters
        found = [kind, *(get() for get in getters)]
        if kind.__dictoffset__:
            self._dicts.append(fields := vars(value))
            names = self._names_of_modules if isinstance(value, nn.Module) else self._names
            found += (item for name, item in fields.items() if name in names)
        elif not (slots or isinstance(value, tuple) or kind is object or hasattr(kind, "__get__")):
            raise Opaque
        return found

    @functools.cached_property
    def _names_of_modules(self) -> set[str]:
        return self._names | _MODULE_FIELDS


@functools.cache
def _names_in(code: types.CodeType) -> frozenset[str]:
    """With its strings, which it may pass to `getattr`."""
    constants = (each if isinstance(each, (tuple, frozenset)) else (each,) for each in code.co_consts)
    strings = (each for each in itertools.chain.from_iterable(constants) if isinstance(each, str))
    return frozenset((code.co_name, *code.co_names, *filter(str.isidentifier, strings)))


@functools.cache
def _is_of_machinery(kind: type) -> bool:
    return kind.__module__ in sys.modules and is_machinery(file_of(kind))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It is still empty.
        return None


def _parts_of_callable(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if isinstance(value, types.BuiltinMethodType):  # As `losses.append` is, once it has a name of its own.
        return (value.__self__,)
    if isinstance(value, weakref.ref):
        return (value(),)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, (staticmethod, classmethod)):
        return (value.__func__,)
    return (value.fget,) if isinstance(value, property) else None
