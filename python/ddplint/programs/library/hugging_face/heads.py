"""Which classes a model type has, and which of them compute a loss."""

from __future__ import annotations

import importlib
import inspect
import re
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ddplint.job_error import JobError

TASKS = {
    "image-text-to-text": "MODEL_FOR_IMAGE_TEXT_TO_TEXT",
    "seq2seq-lm": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
    "speech-seq2seq": "MODEL_FOR_SPEECH_SEQ_2_SEQ",
    "ctc": "MODEL_FOR_CTC",
    "rnnt": "MODEL_FOR_RNNT",
    "tdt": "MODEL_FOR_TDT",
    "masked-lm": "MODEL_FOR_MASKED_LM",
    "causal-lm": "MODEL_FOR_CAUSAL_LM",
    "contrastive": "MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION",
    "object-detection": "MODEL_FOR_OBJECT_DETECTION",
    "zero-shot-object-detection": "MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION",
    "image-classification": "MODEL_FOR_IMAGE_CLASSIFICATION",
    "semantic-segmentation": "MODEL_FOR_SEMANTIC_SEGMENTATION",
    "universal-segmentation": "MODEL_FOR_UNIVERSAL_SEGMENTATION",
    "depth-estimation": "MODEL_FOR_DEPTH_ESTIMATION",
    "video-classification": "MODEL_FOR_VIDEO_CLASSIFICATION",
    "audio-classification": "MODEL_FOR_AUDIO_CLASSIFICATION",
    "sequence-classification": "MODEL_FOR_SEQUENCE_CLASSIFICATION",
    "token-classification": "MODEL_FOR_TOKEN_CLASSIFICATION",
    "question-answering": "MODEL_FOR_QUESTION_ANSWERING",
    "visual-question-answering": "MODEL_FOR_VISUAL_QUESTION_ANSWERING",
    "time-series-prediction": "MODEL_FOR_TIME_SERIES_PREDICTION",
    "text-to-spectrogram": "MODEL_FOR_TEXT_TO_SPECTROGRAM",
    "text-to-waveform": "MODEL_FOR_TEXT_TO_WAVEFORM",
    "pretraining": "MODEL_FOR_PRETRAINING",
    "base": "MODEL",
}
"""In the order of preference. Any other class is a task by its name: `XForPrediction` is `prediction`."""
_TARGETS = re.compile(r"(?!input_).*labels|return_loss|start_positions|(future|target)_values|actions")
_REFUSES_LABELS = re.compile(r"if labels is not None:\s+raise ")


@dataclass(frozen=True)
class Head:
    task: str
    name: str

    @property
    def model_class(self) -> Any:
        return getattr(importlib.import_module("transformers"), self.name)

    @property
    def has_loss(self) -> bool:
        forward = inspect.unwrap(self.model_class.forward)
        signature = inspect.signature(forward)
        if self.task == "base":
            return "return_loss" in signature.parameters
        if any(map(_TARGETS.fullmatch, signature.parameters)):
            return not _REFUSES_LABELS.search(inspect.getsource(forward))
        outputs = (signature.return_annotation, *typing.get_args(signature.return_annotation))
        return self.task == "pretraining" and any(hasattr(output, "loss") for output in outputs)

    def build(self, config: Any) -> Any:
        if self.model_class.config_class is config.sub_configs.get("text_config"):
            config = config.get_text_config()
        return self.model_class._from_config(config)


def default(config: Any) -> Head | None:
    """The saved architecture, else the first head that has a loss, else the first."""
    if config.architectures:
        for head in _heads(config):
            if head.name in config.architectures:
                return head
    return next((head for head in _heads(config) if head.has_loss), None) or next(_heads(config), None)


def choose(config: Any, task: str | None) -> Head:
    if (
        head := next((each for each in _heads(config) if each.task == task), None)
        if task
        else default(config)
    ):
        return head
    if not task:
        raise JobError(
            f"{config.model_type} has no model class of its own; name the model that it is a part of"
        )
    tasks = ", ".join(dict.fromkeys(each.task for each in _heads(config))) or "none"
    raise JobError(f"{config.model_type} has no head for --task {task}; it has {tasks}")


def _heads(config: Any) -> Iterator[Head]:
    from transformers.models.auto import modeling_auto

    listed = set()
    for task, table in TASKS.items():
        found = getattr(modeling_auto, f"{table}_MAPPING_NAMES", {}).get(config.model_type, ())
        for name in [found] if isinstance(found, str) else found:
            listed.add(name)
            if hasattr(
                importlib.import_module("transformers"), name
            ):  # Some that are listed are not exported.
                yield Head(task, name)
    package = importlib.import_module(type(config).__module__.rpartition(".")[0])
    for name in sorted(set(dir(package)) - listed, key=lambda name: (not name.endswith("Prediction"), name)):
        named = re.fullmatch(r"[A-Z]\w*For([A-Z]\w+)", name)
        if named and getattr(getattr(package, name), "config_class", None) is type(config):
            yield Head(re.sub(r"(?<=[a-z])(?=[A-Z])", "-", named[1]).lower(), name)
