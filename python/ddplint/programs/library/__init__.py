"""Makes a job of a library's model: `hf:NAME`, `timm:NAME` or `torchvision:NAME`, and its options."""

from __future__ import annotations

import fnmatch
from typing import Any

from torch import nn

from ddplint.job_error import JobError
from ddplint.programs.library import hugging_face, vision
from ddplint.programs.library.request import Request

_BUILDERS = {"hf": hugging_face.build, "timm": vision.build_timm, "torchvision": vision.build_torchvision}


def job(request: Request) -> tuple[nn.Module, Any]:
    model, step = _BUILDERS[request.library](request)
    parameters = dict(model.named_parameters())
    for pattern in request.freeze:
        names = fnmatch.filter(parameters, pattern) + fnmatch.filter(parameters, f"{pattern}.*")
        if not names:
            modules = ", ".join(name for name, _ in model.named_children())
            raise JobError(f"--freeze {pattern} matches no parameter; the model's modules are: {modules}")
        for name in names:
            parameters[name].requires_grad_(False)
    return model.train(), step
