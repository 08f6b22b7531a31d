"""What a head needs in order to compute its loss."""

from __future__ import annotations

from typing import Any

import torch

from ddplint.programs.library.hugging_face import text
from ddplint.programs.library.hugging_face.configuration import first_value, parts
from ddplint.programs.library.hugging_face.subject import Batch, Subject, cannot_make

_LABELS_OF_SPEECH = 8
_OF_TOKENS = ("-lm", "-to-text", "seq2seq", "ctc", "rnnt", "tdt", "generation", "pretraining", "waveform")


def decoder_tokens(subject: Subject, batch: Batch) -> torch.Tensor:
    return text.tokens(subject, None if "input_ids" in batch else _LABELS_OF_SPEECH)


def labels(subject: Subject, batch: Batch) -> Batch:
    accepted, count = subject.accepted, subject.count
    if "past_values" in batch:  # Its future comes with it.
        return {}
    if "start_positions" in accepted:
        return dict.fromkeys(("start_positions", "end_positions"), torch.ones(count, dtype=torch.long))
    if "mask_labels" in accepted:
        sides = _signal(batch).shape[-2:]
        return {
            "mask_labels": [torch.ones(1, *sides) for _ in range(count)],
            "class_labels": [torch.zeros(1, dtype=torch.long) for _ in range(count)],
        }
    if "duration_labels" in accepted:  # One frame for each token.
        shape = batch["input_ids"].shape
        bins = first_value((part for _, part in parts(subject.config)), "num_mel_bins")
        widths = {"spectrogram_labels": bins, "pitch_labels": 1, "energy_labels": 1}
        frames = {name: torch.randn(*shape, width) for name, width in widths.items()}
        return {"duration_labels": torch.ones(shape, dtype=torch.long), **frames}
    if "labels" in accepted:
        made = {"labels": _labels(subject, batch)}
        if "entity_ids" in batch:
            made["entity_labels"] = batch["entity_ids"]
        for name in ("next_sentence_label", "sentence_order_label", "sentence_image_labels"):
            made[name] = torch.zeros(count, dtype=torch.long)
        return subject.only_accepted(made)
    return subject.only_accepted({"return_loss": True})


def _signal(batch: Batch) -> torch.Tensor:
    return next(value for name, value in batch.items() if name.startswith("pixel_values"))


def _labels(subject: Subject, batch: Batch) -> Any:
    task, config, count = subject.task, subject.config, subject.count
    if task.endswith("object-detection"):
        target = {"class_labels": torch.zeros(1, dtype=torch.long), "boxes": torch.full((1, 4), 0.5)}
        return [dict(target) for _ in range(count)]
    if task.endswith(_OF_TOKENS):
        return _token_labels(subject, batch)
    if task == "token-classification":
        return torch.randint(config.num_labels, batch["input_ids"].shape)
    if task == "semantic-segmentation":
        return torch.randint(config.num_labels, (count, *_signal(batch).shape[-2:]))
    if task == "depth-estimation":
        return torch.rand(count, *_signal(batch).shape[-2:])
    if task == "visual-question-answering":
        return torch.rand(count, config.num_labels)
    if task.endswith(("classification", "question-answering")):
        return torch.randint(config.num_labels, (count,))
    raise cannot_make("labels")


def _token_labels(subject: Subject, batch: Batch) -> torch.Tensor:
    if subject.task in ("rnnt", "tdt"):  # The decoder also reads a blank before them.
        return batch["decoder_input_ids"][:, 1:]
    read = batch.get("decoder_input_ids", batch.get("input_ids"))
    if read is None:
        return decoder_tokens(subject, batch)
    regions = batch["visual_embeds"].shape[1] if "visual_embeds" in batch else 0
    return text.tokens(subject, read.shape[1] + regions)
