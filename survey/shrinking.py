"""Options that make a transformers model small enough to train on a CPU."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import Any

from ddplint.programs.library.hugging_face.configuration import parts

_LAYERS, _HEADS, _EXPERTS, _INNER_WIDTH, _VOCABULARY = 2, 2, 4, 64, 1000
_DEPTH = re.compile(r"(n|num|num_(?!feat)\w+|encoder|decoder)_layers?|depth")
_BY_NUMBER = re.compile("indices|indexes|_layer_ids|kv_shared|attention_layers")
_WIDTH = ("hidden_size", "d_model", "n_embd", "embed_dim", "dim", "emb_dim")
_HEAD_COUNT = re.compile(r"(n|num|num_\w+|\w+_attention)_heads?")
_INNER = re.compile(r"\w*(intermediate_size\w*|ffn_dim|ffn_hidden_size)|d_ff|d_inner|dff")
_EXPERT_COUNT = re.compile(r"(moe_)?(n|num)_(local_|routed_)?experts")
_CHOSEN_EXPERTS = re.compile(r"num_experts_per_tok|moe_k|moe_topk|top_k_experts")
_SPECIAL_TOKEN = re.compile(r"\w+_token_(id|index)")


def with_changes(target: str, changes: dict[str, Any]) -> str:
    return " ".join([target, *(shlex.quote(f"--set={key}={value!r}") for key, value in changes.items())])


def shallow(config: Any) -> dict[str, Any]:
    return {path + key: value for path, part in parts(config) for key, value in _fewer_layers(part)}


def narrow(config: Any) -> dict[str, Any]:
    """Heads keep their size, which rotary embeddings and the like depend on."""
    widths = {old: new for _, part in parts(config) for old, new in _narrower(part)}
    tokens: dict[int, int] = {}
    changes = {}
    for path, part in parts(config):
        for key, value in _numbers(part).items():
            if _INNER.fullmatch(key):
                new = min(value, _INNER_WIDTH)
            elif _HEAD_COUNT.fullmatch(key):
                new = min(value, _HEADS) if any(_narrower(part)) else value
            elif _EXPERT_COUNT.fullmatch(key):
                new = min(value, _EXPERTS)
            elif _CHOSEN_EXPERTS.fullmatch(key):
                new = min(value, 2)
            elif key in ("n_group", "topk_group"):
                new = 1
            elif "vocab_size" in key:
                new = min(value, _VOCABULARY)
            elif _SPECIAL_TOKEN.fullmatch(key) and value >= _VOCABULARY:
                new = tokens.setdefault(value, _VOCABULARY - 1 - len(tokens))
            elif key in _WIDTH or key.endswith(("hidden_size", "embedding_size", "hidden_dim")):
                new = widths.get(value, value)
            else:
                continue
            if new != value:
                changes[path + key] = new
    return shallow(config) | changes


def _numbers(config: Any) -> dict[str, int]:
    return {key: value for key, value in vars(config).items() if type(value) is int}


def _fewer_layers(config: Any) -> Iterator[tuple[str, Any]]:
    """As few as still have one of each kind."""
    if isinstance(stages := getattr(config, "depths", None), (list, tuple)):
        yield "depths", [min(depth, _LAYERS) for depth in stages]
        return
    if any(_BY_NUMBER.search(key) and value for key, value in vars(config).items()):
        return  # Something reads a layer by its number.
    for key, depth in _numbers(config).items():
        if _DEPTH.fullmatch(key) and depth > _LAYERS:
            lists = {
                name: value
                for name, value in vars(config).items()
                if isinstance(value, list) and len(value) == depth
            }
            kinds = [value for name, value in lists.items() if "type" in name]
            fewer = max([_LAYERS, *(each.index(kind) + 1 for each in kinds for kind in each)])
            yield key, fewer
            yield from ((name, value[:fewer]) for name, value in lists.items())


def _narrower(config: Any) -> Iterator[tuple[int, int]]:
    numbers = _numbers(config)
    width = next((numbers[key] for key in _WIDTH if key in numbers), None)
    heads = max((value for key, value in numbers.items() if _HEAD_COUNT.fullmatch(key)), default=0)
    if width and heads > _HEADS and width % heads == 0:
        yield width, width // heads * _HEADS
