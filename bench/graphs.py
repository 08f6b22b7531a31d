"""Saved graphs of a chosen size, for measuring the engine alone."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

NODES_PER_LAYER = 50
"""With one parameter each."""

_BRANCHING_MODEL = """\
import sys
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(4, 4)
{layers}

    def forward(self, x):
        x = self.first(x)
{branches}
        return x

torch.jit.script(Model()).save(sys.argv[1])
"""


def write_deep_graph(path: Path, size: int) -> None:
    """A chain of residual layers, and one parameter that it never uses."""
    layers = size // NODES_PER_LAYER
    nodes: list[Any] = [[]]
    for layer in range(layers):
        entry = len(nodes) - 1
        nodes += [layer, [entry, entry + 1]]
        nodes += [[entry + 2 + offset] for offset in range(NODES_PER_LAYER - 3)]
        nodes.append([entry, len(nodes) - 1])
    last = len(nodes) - 1
    events = [{"type": "forward", "outputs": [{"node": last}]}, {"type": "run", "roots": [last]}]
    reads = [{"parameter": layer} for layer in range(layers)]
    graph = {
        "format": "ddplint-graph",
        "version": 1,
        "parameters": [{"name": f"layers.{layer}.weight"} for layer in range(layers + 1)],
        "wrappers": [{"parameters": list(range(layers + 1))}],
        "executions": [{"nodes": nodes, "events": events, "reads": reads}],
        "steps": [{"execution": 0}],
        "starts": [[0, 0]],
    }
    path.write_text(json.dumps(graph, separators=(",", ":")))


def write_branching_model(path: Path, count: int) -> None:
    """A script that saves an archive in which each layer has a line and a draw of its own."""
    layers = (f"        self.layer{i} = torch.nn.Linear(4, 4)" for i in range(count))
    branches = (
        f"        if torch.rand(1).item() < 0.9:\n            x = x + self.layer{i}(x)" for i in range(count)
    )
    path.write_text(_BRANCHING_MODEL.format(layers="\n".join(layers), branches="\n".join(branches)))
