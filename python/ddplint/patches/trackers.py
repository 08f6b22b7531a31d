"""Keeps W&B off when a script asks for it by name: its uploader is static, and so outside the sandbox."""

from __future__ import annotations

from typing import Any

from ddplint.patches.registry import around, on_import


def install() -> None:
    def patch(wandb: Any) -> None:
        around(wandb, "init", lambda init, *args, **kwargs: init(*args, **{**kwargs, "mode": "disabled"}))
        wandb.login = lambda *args, **kwargs: True

    on_import("wandb", patch)
