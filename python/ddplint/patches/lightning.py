"""Under manual optimization, Lightning drives DDP's reducer itself, and by the wrapper's flags.

One recording is judged under every setting, so Lightning is made to say all that it would under any.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ddplint.observe.sites import Stack, here
from ddplint.observe.values import taint
from ddplint.patches import registry

_logged_at: dict[str, Stack] = {}


def install() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        strategy, reason = f"{package}.strategies.ddp:DDPStrategy", "it drives the reducer by the flags"
        registry.wrap(f"{strategy}.pre_backward", functools.partial(_as_if, "find_unused_parameters"), reason)
        registry.wrap(f"{strategy}.post_backward", functools.partial(_as_if, "static_graph"), reason)
        reason = "a scheduler's metric is shown where it is logged"
        registry.wrap(f"{package}.core.module:LightningModule.log", _log, reason)
        loop = f"{package}.loops.training_epoch_loop:_TrainingEpochLoop"
        registry.wrap(f"{loop}._get_monitor_value", _get_metric, reason, optional=True)


def _log(log: Any, module: Any, /, name: str, *args: Any, **kwargs: Any) -> None:
    _logged_at[name] = here()
    log(module, name, *args, **kwargs)


def _get_metric(get: Any, loop: Any, key: str) -> Any:
    if torch.is_tensor(metric := get(loop, key)):
        taint.facts(metric).made_at = _logged_at.get(key) or _logged_at.get(key.removesuffix("_epoch"))
    return metric


def _as_if(flag: str, method: Any, strategy: Any, *args: Any, **kwargs: Any) -> Any:
    fields = vars(strategy.model) if isinstance(strategy.model, DistributedDataParallel) else {}
    own = {name: fields.get(name) for name in ("find_unused_parameters", "static_graph")}
    fields.update({name: name == flag for name in own})
    try:
        return method(strategy, *args, **kwargs)
    finally:
        fields.update(own)
