"""Keeps W&B off when a script asks for it by name: its uploader is static, and so outside the sandbox."""

from __future__ import annotations

from typing import Any

from ddplint.patches import registry


def install() -> None:
    def init(original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **{**kwargs, "mode": "disabled"})

    registry.wrap("wandb:init", init, "nothing is uploaded")
    registry.replace("wandb:login", lambda *args, **kwargs: True, "nothing is uploaded")
