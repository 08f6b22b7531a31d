"""Lets DeepSpeed run without a GPU or a compiler: on its own CPU accelerator, with torch's optimizers."""

from __future__ import annotations

import os
from typing import Any

import torch

from ddplint.patches import registry
from ddplint.world.devices import devices

ENGINE = "deepspeed.runtime.engine:DeepSpeedEngine"
_ADAM_OPTIONS = ("lr", "betas", "eps", "weight_decay", "amsgrad")


def install() -> None:
    os.environ["DS_ACCELERATOR"] = "cpu"
    answers: dict[str, Any] = {
        "device_count": lambda accelerator: devices.visible(),
        "is_fp16_supported": lambda accelerator: True,
        "current_device_name": lambda accelerator: devices.some_type,
        "device_name": lambda accelerator, device_index=None: devices.some_type,
    }
    for name, answer in answers.items():
        registry.replace(
            f"deepspeed.accelerator.cpu_accelerator:CPU_Accelerator.{name}", answer, "it stands in for a GPU"
        )
    reason = "it would compile an operator"
    registry.replace("deepspeed.comm.torch:build_shm_op", lambda: None, reason, optional=True)
    registry.patch("deepspeed.ops.adam.fused_adam:FusedAdam", _plain_adam, reason)
    registry.patch("deepspeed.ops.adam.cpu_adam:DeepSpeedCPUAdam", _plain_adam, reason)


def _plain_adam(compiled: type) -> type:
    class Adam(torch.optim.AdamW):
        def __init__(self, params: Any = None, lr: float = 1e-3, *_: Any, **options: Any) -> None:
            known = {name: options[name] for name in _ADAM_OPTIONS if name in options}
            super().__init__(options.get("model_params", params), lr, **known)

        def grad_scale_supported(self) -> bool:
            return False

    Adam.__name__, Adam.__qualname__, Adam.__module__ = (
        compiled.__name__,
        compiled.__name__,
        compiled.__module__,
    )
    return Adam
