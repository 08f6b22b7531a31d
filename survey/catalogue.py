"""The models that the survey covers."""

from __future__ import annotations

import re

_SIZES = "zepto atto femto pico nano xxs xxsmall xxtiny xs xsmall xtiny micro mini tiny ti t small s".split()  # noqa: SIM905
_LARGE_SIZES = {"large", "xlarge", "huge", "giant", "gigantic", "enormous", "7b"}


def targets() -> list[str]:
    import timm
    import torchvision
    from transformers import CONFIG_MAPPING

    families = [timm.list_models(module=family) for family in timm.list_modules()]
    return [
        *(f"torchvision:{name}" for name in torchvision.models.list_models()),
        *(f"timm:{min(names, key=_apparent_size)}" for names in families if names),
        *(f"hf:{name}" for name in sorted(CONFIG_MAPPING.keys())),
    ]


def _apparent_size(name: str) -> tuple[bool, int]:
    """Orders a timm family by what its names say; ties keep timm's order, which is by number."""
    words = re.findall(r"[a-z0-9]+", name)
    ranks = [_SIZES.index(word) for word in words if word in _SIZES]
    is_last_resort = "test" in words or not _LARGE_SIZES.isdisjoint(words)
    return is_last_resort, min(ranks, default=len(_SIZES))
