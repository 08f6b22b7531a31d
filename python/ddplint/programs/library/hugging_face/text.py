"""Tokens, and the inputs that annotate them."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any

import torch

from ddplint.programs.library.hugging_face.configuration import first_value, parts
from ddplint.programs.library.hugging_face.subject import Batch, Subject

_FIRST_ORDINARY_TOKEN = 5
_SPECIAL_TOKEN = re.compile(r".*_token_(id|index)")
_VOCABULARY = ("vocab_size", "src_vocab_size")
_CROSS_ATTENTION = "encoder_attn|cross_?att"
_ENTITIES = 2
_REGIONS = 4


def tokens(subject: Subject, length: int | None = None, is_fixed: bool = False) -> torch.Tensor:
    """Ordinary ones, since a stray placeholder would ask for an image."""
    configs = [subject.config.get_text_config(), *(part for _, part in parts(subject.config))]
    length = length or _length(configs[0], subject.length)
    size = first_value(configs, *_VOCABULARY) or 256
    special = sorted({0, *(value for config in configs for value in _special_tokens(config)), size})
    # The longest run of ordinary tokens.
    runs = [
        (max(low + 1, _FIRST_ORDINARY_TOKEN), min(high, size)) for low, high in itertools.pairwise(special)
    ]
    low, high = max(runs, key=lambda run: run[1] - run[0])
    low, shape = min(low, high - 1), (subject.count, length)
    if is_fixed:
        drawn = low + torch.arange(math.prod(shape)).view(shape) % (high - low)
    else:
        drawn = torch.randint(low, high, shape)
    end = getattr(configs[0], "eos_token_id", None)
    if isinstance(end, int) and end < size:  # Heads for a whole sequence read it there.
        drawn[:, -1] = end
    if subject.task == "zero-shot-object-detection" and length > 2:
        drawn[:, 1] = 0  # Each class is a phrase after a separator, and padding counts as one.
    return drawn


def _length(config: Any, wanted: int) -> int:
    if getattr(config, "axial_pos_embds", False):  # Training fills the whole grid of positions.
        return math.prod(config.axial_pos_shape)
    positions = getattr(config, "max_position_embeddings", None) or 0
    if positions and hasattr(config, "num_latents"):  # It has one output for each position that it knows.
        return positions
    # Some models count their positions from after the padding index.
    return min(wanted, positions - 2) if positions > 2 else wanted


def _special_tokens(config: Any) -> list[int]:
    return [v for key, v in vars(config).items() if _SPECIAL_TOKEN.fullmatch(key) and isinstance(v, int)]


def companions(subject: Subject, ids: torch.Tensor) -> Batch:
    """Optional ones too: without them, the parameters that read them would be blamed."""
    config, (count, length) = subject.config, ids.shape
    zeros, ones = torch.zeros(count, length, dtype=torch.long), torch.ones(count, length, dtype=torch.long)
    batch = {"attention_mask": ones}
    batch |= dict.fromkeys(("token_type_ids", "mm_token_type_ids", "moe_mm_token_type_ids"), zeros)
    batch |= dict.fromkeys(("input_shape_ids", "input_pronunciation_ids"), ones)
    if hasattr(config, "type_vocab_sizes"):  # A type on each of several axes.
        del batch["token_type_ids"]
    batch["lang_ids"] = zeros[:, 0]
    if "bbox" in subject.accepted:
        batch["bbox"] = _boxes(config, count, length)
    if "global_attention_mask" in subject.accepted:
        batch["global_attention_mask"] = (torch.arange(length) == 0).long().repeat(count, 1)
    if "entity_ids" in subject.accepted:
        batch["entity_ids"] = batch["entity_attention_mask"] = ones[:, :_ENTITIES].clone()
        batch["entity_position_ids"] = ones[:, :_ENTITIES, None]
    if "image_encoder_embeddings" in subject.accepted:  # Which image each token may attend to.
        batch["image_attention_mask"] = ones[:, :, None]
    if "target_mapping" in subject.accepted:
        batch["target_mapping"] = torch.eye(length).repeat(count, 1, 1)
        batch["perm_mask"] = torch.ones(length, length).triu().repeat(count, 1, 1)
    for name in {"qformer_input_ids", "protein_input_ids"} & subject.accepted.keys():
        batch[name] = ones * _FIRST_ORDINARY_TOKEN
        batch[name.replace("input_ids", "attention_mask")] = ones
    return subject.only_accepted(batch | _regions(subject) | _encoder_states(subject))


def _encoder_states(subject: Subject) -> Batch:
    """For a decoder that is trained without its encoder."""
    if "encoder_hidden_states" not in subject.accepted or not subject.has_parameter(_CROSS_ATTENTION):
        return {}
    width = first_value([subject.config], "cross_attention_hidden_size", "hidden_size")
    return {"encoder_hidden_states": torch.randn(subject.count, _REGIONS, width)}


def _boxes(config: Any, count: int, length: int) -> torch.Tensor:
    if hasattr(config, "dim_bbox"):  # Corners as fractions of the page, rather than thousandths.
        return torch.rand(count, length, config.dim_bbox)
    return torch.tensor([10, 10, 20, 20]).repeat(count, length, 1)


def _regions(subject: Subject) -> Batch:
    """What a detector has found in an image."""
    keys = {
        "visual_feats": "visual_feat_dim",
        "visual_pos": "visual_pos_dim",
        "visual_embeds": "visual_embedding_dim",
    }
    return {
        name: torch.randn(subject.count, _REGIONS, getattr(subject.config, key))
        for name, key in keys.items()
        if hasattr(subject.config, key)
    }
