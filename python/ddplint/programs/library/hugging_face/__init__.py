"""A transformers model from its configuration alone."""

from __future__ import annotations

from typing import Any

from torch import nn

from ddplint.job_error import JobError
from ddplint.programs.library.hugging_face import configuration, heads
from ddplint.programs.library.hugging_face.inputs import plan_inputs
from ddplint.programs.library.hugging_face.subject import Subject
from ddplint.programs.library.request import Request

NO_LOSS = "returns no loss for its labels"


def build(request: Request) -> tuple[nn.Module, Any]:
    config = configuration.load(request)
    head = heads.choose(config, request.task)
    model = head.build(config)
    if request.gradient_checkpointing:
        model.gradient_checkpointing_enable()
    batch = plan_inputs(Subject(model, head.task, request.batch_size, request.length), head.has_loss)
    if not head.has_loss:
        return model, batch()

    def step(wrapper: nn.Module) -> Any:
        loss = getattr(wrapper(**batch()), "loss", None)
        if loss is None:
            raise JobError(f"{head.name} {NO_LOSS}; with --task base, every output counts as loss")
        return loss.mean() if loss.dim() else loss

    return model, step
