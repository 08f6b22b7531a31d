"""A transformers model from its configuration alone."""

from __future__ import annotations

import functools
import os
from typing import Any

from torch import nn

from ddplint.capture.protocol import JobError
from ddplint.library.hugging_face_inputs import make_inputs
from ddplint.library.request import Request, unknown

TASKS = {
    "seq2seq-lm": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
    "speech-seq2seq": "MODEL_FOR_SPEECH_SEQ_2_SEQ",
    "ctc": "MODEL_FOR_CTC",
    "masked-lm": "MODEL_FOR_MASKED_LM",
    "causal-lm": "MODEL_FOR_CAUSAL_LM",
    "contrastive": "MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION",
    "object-detection": "MODEL_FOR_OBJECT_DETECTION",
    "image-classification": "MODEL_FOR_IMAGE_CLASSIFICATION",
    "semantic-segmentation": "MODEL_FOR_SEMANTIC_SEGMENTATION",
    "video-classification": "MODEL_FOR_VIDEO_CLASSIFICATION",
    "audio-classification": "MODEL_FOR_AUDIO_CLASSIFICATION",
    "sequence-classification": "MODEL_FOR_SEQUENCE_CLASSIFICATION",
    "token-classification": "MODEL_FOR_TOKEN_CLASSIFICATION",
    "question-answering": "MODEL_FOR_QUESTION_ANSWERING",
    "base": "MODEL",
}
"""A model type without a head of its own gets the first that it has."""


def build(request: Request) -> tuple[nn.Module, Any]:
    import transformers

    config = _configuration(request)
    task, name = _head(config, request.task)
    model = getattr(transformers, name)._from_config(config)
    if request.gradient_checkpointing:
        model.gradient_checkpointing_enable()
    inputs = functools.partial(make_inputs, model, task, request)
    if task == "base":
        return model, inputs()
    return model, lambda wrapper: wrapper(**inputs())["loss"]


def _configuration(request: Request) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    name = os.path.expanduser(request.name)
    if name in CONFIG_MAPPING and not os.path.exists(name):
        config = AutoConfig.for_model(name)
    else:
        try:
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            what = "a model type, a folder with a config.json, or a hub model within reach"
            raise JobError(f"{unknown(what, name, CONFIG_MAPPING.keys())}\n{error}") from None
    for path, value in request.overrides.items():
        *parents, key = path.split(".")
        owner = functools.reduce(lambda inner, part: getattr(inner, part, None), parents, config)
        if not hasattr(owner, key):
            raise unknown(f"in the configuration of {config.model_type}", path, vars(owner or config))
        setattr(owner, key, value)
    return config


def _head(config: Any, task: str | None) -> tuple[str, str]:
    """The task, and the name of the class for it."""
    from transformers.models.auto import modeling_auto

    heads: dict[str, str] = {}
    saved = None
    for each, table in TASKS.items():
        found = getattr(modeling_auto, f"{table}_MAPPING_NAMES").get(config.model_type, ())
        for name in [found] if isinstance(found, str) else found:
            heads.setdefault(each, name)
            if name in (config.architectures or ()):
                saved = saved or (each, name)
    if task is None and heads:
        return saved or next(iter(heads.items()))
    if task not in heads:
        tasks = ", ".join(heads) or "none that ddplint knows"
        raise JobError(f"{config.model_type} has no head for --task {task}; it has {tasks}")
    return task, heads[task]
