"""Makes a job of a TorchScript archive, with random inputs of the shapes that `--input` gives."""

from __future__ import annotations

import importlib
import re
from typing import Any

import torch
from torch import nn

from ddplint.job_error import JobError
from ddplint.patches import torch_private
from ddplint.programs.job import Step, step_on
from ddplint.programs.preload import SHARED_LIBRARIES
from ddplint.verify.plan import Run

_SCALARS = {"int": int, "float": float, "bool": bool}


def load(run: Run, device: torch.device) -> tuple[nn.Module, Step]:
    model = _read(run.target, device)
    if any(parameter.is_meta for parameter in model.parameters()):
        raise JobError("the archive was saved from the meta device, and verify needs real weights")
    if not getattr(model, "training", True):
        model.train()
    given = dict(text.partition("=")[::2] for text in run.inputs)
    arguments = model.forward.schema.arguments[1:]
    described = {
        argument.name: (str(argument.type), given.get(argument.name, ""))
        for argument in arguments
        if argument.name in given or not argument.has_default_value()
    }

    def draw() -> dict[str, Any]:
        with torch_private.unobserved():  # The witness steers the model's draws, and not its batch.
            return {name: _value(name, kind, text, device) for name, (kind, text) in described.items()}

    draw()
    return model, lambda wrapper: step_on(draw(), tuple(run.loss))(wrapper)


def _read(path: str, device: torch.device) -> Any:
    try:
        return torch_private.load_archive(path, map_location=None if device.type == "cuda" else device)
    except RuntimeError as error:
        unknown = re.search(r"Unknown builtin op: (\w+)::", str(error))
        if not unknown or unknown[1] not in SHARED_LIBRARIES:
            raise
        importlib.import_module(unknown[1])
        return torch_private.load_archive(path, map_location=device)


def _value(name: str, kind: str, text: str, device: torch.device) -> Any:
    if text == "None":
        return None
    kind = re.sub(r"^Optional\[(.*)\]$", r"\1", kind)
    if kind not in ("Tensor", *_SCALARS):
        raise JobError(
            f"--input cannot describe `{name}`, which is a {kind}; verify an eager job that calls the archive"
        )
    if kind in _SCALARS:
        if not text.isdigit():
            raise JobError(f"verify needs a whole number for the {kind} `{name}`: --input {name}=1")
        return _SCALARS[kind](int(text))
    if not text:
        raise JobError(f"verify needs the shape of `{name}`, such as --input {name}=4,8:float32")
    sizes, _, type_name = text.partition(":")
    shape = [int(size) for size in re.findall(r"\d+", sizes)]
    dtype = getattr(torch, type_name or "float32", None)
    if not isinstance(dtype, torch.dtype):
        raise JobError(f"--input {name}={text}: torch has no dtype `{type_name}`")
    # 0 and 1 are valid as an index into any table, and as a mask.
    inexact = dtype.is_floating_point or dtype.is_complex
    return (torch.randn(shape) if inexact else torch.randint(2, shape)).to(device, dtype)
