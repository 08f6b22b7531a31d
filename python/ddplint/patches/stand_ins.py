"""What a script finds in place of GPUs, weights, CUDA-only packages and the outside world."""

from __future__ import annotations

from collections.abc import Callable

from ddplint.patches import compiling, gpus, hub, packages, pretrained, sharding, trackers, weight_files
from ddplint.world.cluster import Cluster


def install(cluster: Cluster, note: Callable[[str], None]) -> None:
    """`note` is told of each substitution that the script really uses."""
    gpus.install(lambda: cluster.gpus)
    compiling.switch_off(note)
    sharding.install(cluster.refuse)
    packages.install(note)
    hub.install()
    trackers.install()
    weight_files.install()
    pretrained.install(note)
