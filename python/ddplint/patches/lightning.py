"""Under manual optimization, Lightning drives DDP's reducer itself, and by the wrapper's flags.

One recording is judged under every setting, so Lightning is made to say all that it would under any.
"""

from __future__ import annotations

import functools
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from ddplint.patches import registry


def install() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        strategy, reason = f"{package}.strategies.ddp:DDPStrategy", "it drives the reducer by the flags"
        registry.wrap(f"{strategy}.pre_backward", functools.partial(_as_if, "find_unused_parameters"), reason)
        registry.wrap(f"{strategy}.post_backward", functools.partial(_as_if, "static_graph"), reason)


def _as_if(flag: str, method: Any, strategy: Any, *args: Any, **kwargs: Any) -> Any:
    fields = vars(strategy.model) if isinstance(strategy.model, DistributedDataParallel) else {}
    own = {name: fields.get(name) for name in ("find_unused_parameters", "static_graph")}
    fields.update({name: name == flag for name in own})
    try:
        return method(strategy, *args, **kwargs)
    finally:
        fields.update(own)
