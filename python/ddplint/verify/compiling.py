"""Turns `torch.compile` back on, for a failure that the shape of its graphs may cause. No kernel is built."""

from __future__ import annotations

import functools
import os
from typing import Any

from ddplint.patches import compiling, torch_private
from ddplint.patches.compiling import Compiled


def turn_on(placement: Any, keeps_fullgraph: bool) -> None:
    """The audit's hooks break a graph, so `fullgraph` can be kept only where they are left out."""

    @functools.cache
    def build(compiled: Compiled) -> Any:
        backend = "eager" if compiled.options.get("backend") == "eager" else "aot_eager"
        fullgraph = keeps_fullgraph and compiled.options.get("fullgraph", False)
        return compiling.real_compile(compiled.subject, backend=backend, fullgraph=fullgraph)

    def call(compiled: Compiled, args: Any, kwargs: Any) -> Any:
        with torch_private.without_function_mode(placement):  # Dynamo would trace it too.
            return build(compiled)(*args, **kwargs)

    os.environ.pop("TORCHDYNAMO_DISABLE", None)
    compiling.listener.call = call
