"""Random inputs and labels for a transformers model, by the names that its forward takes."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from ddplint.capture.protocol import JobError
from ddplint.library.request import Request

_SAMPLES_OF_AUDIO = 16_000
_LABELS_OF_SPEECH = 8
_FIRST_ORDINARY_TOKEN = 5


def make_inputs(model: Any, task: str, request: Request) -> dict[str, Any]:
    config, count = model.config, request.batch_size
    accepted = inspect.signature(model.forward).parameters
    main = model.main_input_name
    if main == "input_ids" and task != "contrastive" and hasattr(config, "vision_config"):
        raise JobError("this model weaves images into text, which needs its processor; write a job function")
    makers = {
        "input_ids": lambda: _tokens(config, count, request.length),
        "pixel_values": lambda: _pixels(config, count),
        "input_values": lambda: _audio(config, count),
        "input_features": lambda: _features(config, count),
    }
    wanted = ["input_ids", "pixel_values"] if task == "contrastive" else [main]
    if main not in makers:
        raise JobError(f"ddplint cannot make up `{main}` for this model; write a job function")
    inputs: dict[str, Any] = {name: makers[name]() for name in wanted}
    if "input_ids" in inputs and "attention_mask" in accepted:
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    if "decoder_input_ids" in accepted and (task == "base" or task.endswith("seq2seq-lm")):
        inputs["decoder_input_ids"] = _tokens(config, count, request.length)
    if "use_cache" in accepted:
        inputs["use_cache"] = False
    return inputs | _labels(config, task, inputs[wanted[0]])


def _labels(config: Any, task: str, given: torch.Tensor) -> dict[str, Any]:
    count = len(given)
    if task == "base":
        return {}
    if task == "contrastive":
        return {"return_loss": True}
    if task == "question-answering":
        return dict.fromkeys(("start_positions", "end_positions"), torch.ones(count, dtype=torch.long))
    if task == "object-detection":
        target = {"class_labels": torch.zeros(1, dtype=torch.long), "boxes": torch.full((1, 4), 0.5)}
        return {"labels": [dict(target) for _ in range(count)]}
    if task.endswith("-lm"):
        return {"labels": _tokens(config, *given.shape[:2])}
    if task in ("ctc", "speech-seq2seq"):
        return {"labels": _tokens(config, count, _LABELS_OF_SPEECH)}
    shapes = {"token-classification": given.shape[1:2], "semantic-segmentation": given.shape[-2:]}
    return {"labels": torch.randint(config.num_labels, (count, *shapes.get(task, ())))}


def _tokens(config: Any, count: int, length: int) -> torch.Tensor:
    text = config.get_text_config()
    # Some models count their positions from after the padding index.
    length = min(length, max((getattr(text, "max_position_embeddings", None) or 0) - 2, 0) or length)
    size = getattr(text, "vocab_size", None) or 256
    tokens = torch.randint(min(_FIRST_ORDINARY_TOKEN, size - 1), size, (count, length))
    end = getattr(text, "eos_token_id", None)
    if isinstance(end, int) and end < size:  # Heads for a whole sequence read it there.
        tokens[:, -1] = end
    return tokens


def _pixels(config: Any, count: int) -> torch.Tensor:
    vision = getattr(config, "vision_config", config)
    size = getattr(vision, "image_size", None) or 224
    frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
    sides = [size, size] if isinstance(size, int) else size
    return torch.randn(count, *frames, getattr(vision, "num_channels", 3), *sides)


def _audio(config: Any, count: int) -> torch.Tensor:
    if hasattr(config, "num_mel_bins") and hasattr(config, "time_stride"):  # It takes a spectrogram.
        return torch.randn(count, config.max_length, config.num_mel_bins)
    return torch.randn(count, _SAMPLES_OF_AUDIO)


def _features(config: Any, count: int) -> torch.Tensor:
    if hasattr(config, "max_source_positions") and hasattr(config, "num_mel_bins"):
        return torch.randn(count, config.num_mel_bins, 2 * config.max_source_positions)
    encoder = getattr(config, "encoder_config", config)
    names = ("input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins")
    return torch.randn(
        count, 200, next((getattr(encoder, name) for name in names if hasattr(encoder, name)), 80)
    )
