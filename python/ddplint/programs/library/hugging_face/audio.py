"""The ways in which models take sound."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ddplint.programs.library.hugging_face.configuration import first_value, parts_about
from ddplint.programs.library.hugging_face.subject import Maker, Subject, noise_like

AUDIO_NAMES = ("input_values", "input_features", "audio_input_features")
_SAMPLES, _FRAMES, _BINS = 16_000, 200, 80
_CODED_FRAMES, _CODES = 16, 64
_BIN_KEYS = (
    "input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins", "input_feat_size", "input_dim",
    "input_size", "feature_size",
)  # fmt: skip
_MASKS = ("input_features_mask", "feature_attention_mask", "padding_mask", "audio_attention_mask")
_Layout = tuple[tuple[int, ...], int]
"""A sample's shape, and the axis of time in it."""


def audio_candidates(subject: Subject, name: str) -> list[Callable[[], Maker]]:
    """The likeliest first."""
    configs = _audio(subject)
    if name != "input_values":
        layouts = [layout for bins in _bin_counts(subject) for layout in _spectrograms(configs, bins)]
    elif first_value(configs, "time_stride"):  # A spectrogram, in spite of its name.
        layouts = [((first_value(configs, "max_length"), _bin_counts(subject)[0]), 0)]
    else:
        layouts = [((_SAMPLES,), 0), ((1, _SAMPLES), 1)]
    plain = [functools.partial(_plain, subject, name, *layout) for layout in layouts]
    return [*plain, functools.partial(_extracted, subject, name)]


def code_candidates(subject: Subject) -> list[Callable[[], Maker]]:
    """Sound that is already tokens has one of them in each codebook, for each frame."""
    books = first_value(parts_about(subject.config, "decoder"), "num_codebooks", "num_channels")
    if not books:
        return []
    count, frames = subject.count, _CODED_FRAMES
    name = subject.first_accepted("decoder_input_ids") or "input_ids"
    # The shapes of the tokens and of the labels. The first is a text alone, and the last has one too.
    layouts = [
        ((count, frames), (count, frames)),
        ((count * books, frames), (count, frames, books)),
        ((count, frames, books), (count * books, frames)),
        ((count, frames, books + 1), (count, frames)),
    ]

    def coded(tokens: tuple[int, ...], labels: tuple[int, ...]) -> Maker:
        return lambda: {name: torch.randint(1, _CODES, tokens), "labels": torch.randint(1, _CODES, labels)}

    return [functools.partial(coded, *layout) for layout in layouts]


def _bin_counts(subject: Subject) -> list[int]:
    """Some models stack several frames into one, which only their first layer shows."""
    stated = [first_value(_audio(subject), key) for key in _BIN_KEYS]
    linear = (module.in_features for module in subject.model.modules() if hasattr(module, "in_features"))
    counts = [*stated, _BINS, next(linear, None)]
    return list(dict.fromkeys(count for count in counts if isinstance(count, int)))


def _spectrograms(configs: list[Any], bins: int) -> list[_Layout]:
    positions = first_value(configs, "max_source_positions")
    by_bin, by_frame = ((bins, 2 * positions if positions else _FRAMES), 1), ((_FRAMES, bins), 0)
    as_image = ((1, _FRAMES, bins), 1)
    return [by_bin, by_frame, as_image] if positions else [by_frame, by_bin, as_image]


def _audio(subject: Subject) -> list[Any]:
    return parts_about(subject.config, "audio", "speech", "encoder")


def _plain(subject: Subject, name: str, shape: tuple[int, ...], time_axis: int) -> Maker:
    masks = [
        *_MASKS,
        *([] if "input_ids" in subject.accepted or name == "input_values" else ["attention_mask"]),
    ]
    ones = torch.ones(subject.count, shape[time_axis], dtype=torch.bool)
    given = subject.only_accepted(dict.fromkeys(masks, ones))
    return lambda: {name: torch.randn(subject.count, *shape), **given}


def _extracted(subject: Subject, name: str) -> Maker:
    import transformers
    from transformers.models.auto.feature_extraction_auto import FEATURE_EXTRACTOR_MAPPING_NAMES

    extractor = getattr(transformers, FEATURE_EXTRACTOR_MAPPING_NAMES[subject.config.model_type])()
    rate = extractor.sampling_rate
    made = extractor([np.ones(rate, np.float32)] * subject.count, sampling_rate=rate, return_tensors="pt")
    template = {
        key: value for key, value in subject.only_accepted(dict(made)).items() if key != "attention_mask"
    }
    return noise_like({name: made[name], **template})
