"""Builds real DistributedDataParallel objects, and hears of those that the job builds."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ddplint.patches import registry, torch_private
from ddplint.verify.plan import SETTINGS


class Wrappers:
    def __init__(self, before: Callable[[dict[str, Any]], None], after: Callable[[Any], None]) -> None:
        """`before` may change a constructor's arguments; `after` gets the finished wrapper."""
        self._options: dict[Any, dict[str, Any]] = {}
        signature = inspect.signature(DistributedDataParallel.__init__)

        def construct(original: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
            _, *named = signature.bind(wrapper, *args, **kwargs).arguments.items()
            options = self._options[wrapper] = dict(named)
            before(options)
            original(wrapper, **options)
            after(wrapper)

        registry.wrap(
            "torch.nn.parallel:DistributedDataParallel.__init__", construct, "it gets the setting that is run"
        )

    def wrap(self, model: nn.Module, setting: str) -> DistributedDataParallel:
        """A model that is a wrapper already keeps its identity and its other options."""
        flags = SETTINGS[setting]
        if not isinstance(model, DistributedDataParallel):
            return DistributedDataParallel(model, **flags)
        options = self._options[model]
        if any(bool(options.get(flag)) != value for flag, value in flags.items()):
            torch_private.remove_reducer_hooks(model)
            DistributedDataParallel.__init__(model, **options | flags)
        return model
