"""Carries a live model and its step to the process that captures them.

A fork would be quicker, but CUDA, thread pools and process groups do not survive one.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ddplint.folders import is_installed

TARGET = "ddplint.handover:job"
_FOLDER_VARIABLE = "DDPLINT_HANDOVER"


def save(subject: Any, folder: Path) -> dict[str, str]:
    """Write a (model, step) pair or a job function. Returns the variables that `job` needs."""
    import cloudpickle
    import torch

    (folder / "path.json").write_text(json.dumps([os.path.abspath(entry) for entry in sys.path]))
    with contextlib.ExitStack() as undo:
        for module in _unimportable_modules():
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        torch.save(subject, folder / "subject.pt", pickle_module=cloudpickle, pickle_protocol=4)
    return {_FOLDER_VARIABLE: str(folder)}


def _unimportable_modules() -> Iterator[ModuleType]:
    """Those that were loaded from a path, as pytest loads tests, so that their names lead nowhere."""
    found: dict[str, bool] = {}
    for name, module in list(sys.modules.items()):
        names = vars(module) if type(module) is ModuleType else {}
        file = names.get("__file__") or ""
        if names.get("__name__") != name or not file.endswith(".py") or is_installed(file):
            continue
        top = name.partition(".")[0]
        if top not in found:
            finders = (finder for finder in sys.meta_path if "pytest" not in type(finder).__module__)
            found[top] = any(
                finder.find_spec(top, None) for finder in finders if hasattr(finder, "find_spec")
            )
        if not found[top]:
            yield module


def job() -> Any:
    import torch

    folder = Path(os.environ[_FOLDER_VARIABLE])
    sys.path[:0] = json.loads((folder / "path.json").read_text())
    subject = torch.load(folder / "subject.pt", map_location="cpu", weights_only=False, mmap=True)
    if callable(subject):
        return subject()
    subject[0].zero_grad()
    return subject
