"""Loads a configuration, and finds values in it whatever the model calls them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from ddplint.job_error import JobError
from ddplint.programs.library.request import Request, unknown


def load(request: Request) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    name = os.path.expanduser(request.name)
    if name in CONFIG_MAPPING and not os.path.exists(name):
        config = AutoConfig.for_model(name)
    else:
        try:
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            what = "a model type, a folder with a config.json, or a hub model within reach"
            raise JobError(f"{unknown(what, name, CONFIG_MAPPING.keys())}\n{error}") from None
    for _, part in parts(config):
        if getattr(part, "use_cache", False):  # Training needs none, and not every forward takes the switch.
            part.use_cache = False
    for path, value in request.overrides.items():
        *parents, key = path.split(".")
        owner = functools.reduce(lambda inner, part: getattr(inner, part, None), parents, config)
        if not hasattr(owner, key):
            raise unknown(f"in the configuration of {config.model_type}", path, vars(owner or config))
        setattr(owner, key, value)
    return config


def parts(config: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The configuration and those inside it, each with the prefix of its keys."""
    yield path, config
    for key, value in vars(config).items():
        if hasattr(value, "model_type"):
            yield from parts(value, f"{path}{key}.")


def parts_about(config: Any, *words: str) -> list[Any]:
    """The inner configurations that have one of the words in their key, and then the whole."""
    return [part for path, part in parts(config) if any(word in path for word in words)] + [config]


def first_value(configs: Iterable[Any], *keys: str, default: Any = None) -> Any:
    values = (getattr(config, key, None) for config in configs for key in keys)
    return next((value for value in values if value is not None), default)
