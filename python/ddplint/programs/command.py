"""The command line that a `run` target stands for."""

from __future__ import annotations

import argparse
import shlex
import sys


def launch_command(target: str) -> tuple[list[str], int]:
    """The command that a target stands for, and the GPUs that its machine has."""
    words = shlex.split(target)[1:]
    parser = argparse.ArgumentParser("ddplint run", add_help=False, allow_abbrev=False)
    parser.add_argument("--nproc-per-node", "--nproc_per_node", default="2")
    if "--" in words and _are_options(words[: words.index("--")]):
        options, command = words[: words.index("--")], words[words.index("--") + 1 :]
        count = parser.parse_args(options).nproc_per_node
        return command, max(int(count), 2) if count.isdigit() else 2
    return [sys.executable, "-m", "torch.distributed.run", *words], 2


def _are_options(words: list[str]) -> bool:
    """Whether no script is named among them; then a `--` after them is ours."""
    return all(word.startswith("-") or word.isdigit() or word in ("auto", "gpu") for word in words)
