"""Notices each module and parameter that is assigned to a module: its definition, or its replacement."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import nn

from ddplint.observe.recorder import Recorder
from ddplint.observe.sites import Stack, here
from ddplint.patches.torch_private import own_modules, own_parameters


class Assignments:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._pending: list[tuple[Any, Any, Stack]] = []

    def install(self) -> None:
        nn.modules.module.register_module_module_registration_hook(self._note)
        nn.modules.module.register_module_parameter_registration_hook(self._note)

    def _note(self, parent: nn.Module, name: str, value: Any) -> None:
        if value is None:
            return
        stack = here()
        self.recorder.parameters.defined_at.setdefault(id(value), (value, stack))
        if self.recorder.active:
            old = own_modules(parent).get(name, own_parameters(parent).get(name))
            # A proxy around the model creates nothing.
            is_same = old is not None and set(map(id, _tensors(old))) == set(map(id, _tensors(value)))
            if not is_same and (old is not None or not all(map(self._is_in_model, _tensors(value)))):
                self._pending.append((old, value, stack))

    def _is_in_model(self, tensor: Any) -> bool:
        parameters = self.recorder.parameters
        tracked = parameters.by_tensor.get(id(tensor))
        return tracked is not None and parameters.fields[tracked.key]["owner"] == "model"

    def forget(self) -> None:
        """Those so far built a model that is wrapped only now."""
        self._pending = []

    def flush(self) -> None:
        """A parameter has a name only once it is in the model, so this waits for the step's end."""
        parameters = self.recorder.parameters
        if self._pending:
            parameters.scan()
        for old, new, stack in self._pending:
            tracked = (parameters.by_tensor.get(id(tensor)) for tensor in (*_tensors(old), *_tensors(new)))
            keys = [each.key for each in tracked if each]
            if keys and old is not new:
                kind = "create" if old is None else "replace"
                self.recorder.add_event("change", kind=kind, parameters=keys, stack=stack)
        self._pending = []


def _tensors(value: Any) -> Iterable[Any]:
    return value.parameters() if isinstance(value, nn.Module) else [value]
