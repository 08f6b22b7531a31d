"""A text into which a model weaves images or sound has a placeholder for each of their features."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ddplint.job_error import JobError
from ddplint.programs.library.hugging_face.configuration import first_value, parts
from ddplint.programs.library.hugging_face.subject import Batch, Subject

INCONSISTENT = "this configuration cannot run without --set"
_TYPE_IDS = {"image": 1, "video": 2, "audio": 3}


@dataclass(frozen=True)
class Span:
    medium: str
    token: int
    length: int


def placeholder(subject: Subject, medium: str) -> int | None:
    configs = [part for _, part in parts(subject.config)]
    keys = (f"{medium}_token_id", f"{medium}_token_index")
    token = first_value(configs, *keys)
    if token is None and (unset := [key for key in keys if hasattr(subject.config, key)]):
        raise JobError(f"{INCONSISTENT}: it has no {unset[0]}")
    return token


def masked_spans(subject: Subject) -> list[Span]:
    """Where a mask marks the span, any token can fill it."""
    length = getattr(subject.config, "latent_query_num", None)
    return [Span("image", 1, length)] if length and "image_embeds_position_mask" in subject.accepted else []


def encoder(subject: Subject, medium: str) -> Callable[..., Any] | None:
    owners = (subject.model.base_model, subject.model)
    return first_value(owners, f"get_{medium}_features")


def measure_features(subject: Subject, encode: Callable[..., Any], batch: Batch) -> tuple[int, int]:
    """How many a sample has, and their width."""
    parameters = inspect.signature(encode).parameters
    required = [name for name, each in parameters.items() if each.default is each.empty]
    configs = [part for _, part in parts(subject.config)]
    settings = {name: value for name in required if (value := first_value(configs, name)) is not None}
    signal = next(value for value in batch.values() if torch.is_tensor(value) and value.is_floating_point())
    given = {name: value for name, value in batch.items() if name in parameters}
    output = encode(**{**settings, next(iter(parameters)): signal, **given})
    features = first_value([output], "pooler_output", "last_hidden_state", default=output)
    features = [features] if torch.is_tensor(features) else features
    return sum(each.shape[:-1].numel() for each in features) // subject.count, features[0].shape[-1]


def span(subject: Subject, medium: str, token: int, length: int, width: int) -> Span:
    wanted = subject.model.get_input_embeddings().weight.shape[-1]
    if width not in (wanted, getattr(subject.config.get_text_config(), "hidden_size", None)):
        raise JobError(f"{INCONSISTENT}: its {medium} features are {width} wide, and its tokens {wanted}")
    return Span(medium, token, length)


def weave(subject: Subject, spans: list[Span], ids: torch.Tensor) -> torch.Tensor:
    """Each span follows an ordinary token, or the token that the model has for its start."""
    pieces = []
    for span in spans:
        start = first_value([subject.config], f"{span.medium}_start_token_id", "vision_start_token_id")
        opening = (
            ids[:, :1] if start is None or span.medium == "audio" else torch.full_like(ids[:, :1], start)
        )
        pieces += [opening, torch.full((len(ids), span.length), span.token)]
    return torch.cat([*pieces, ids], dim=1)


def marks(subject: Subject, spans: list[Span], length: int) -> Batch:
    """The inputs that say where the spans are."""
    kinds = [kind for span in spans for kind in [0] + [_TYPE_IDS[span.medium]] * span.length]
    types = torch.tensor(kinds + [0] * (length - len(kinds))).repeat(subject.count, 1)
    batch = dict.fromkeys(("mm_token_type_ids", "moe_mm_token_type_ids"), types)
    batch |= dict.fromkeys(("token_type_ids", "image_embeds_position_mask"), (types == 1).long())
    return subject.only_accepted(batch)
