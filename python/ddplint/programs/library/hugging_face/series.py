"""Time series."""

from __future__ import annotations

import torch

from ddplint.programs.library.hugging_face.configuration import first_value
from ddplint.programs.library.hugging_face.subject import Batch, Subject


def series(subject: Subject) -> Batch:
    config, count = subject.config, subject.count
    past = config.context_length + max(getattr(config, "lags_sequence", [0]))
    future = first_value([config], "prediction_length", "horizon_length")
    channels = [config.num_input_channels] if hasattr(config, "num_input_channels") else []
    if getattr(config, "input_size", 1) > 1:
        channels = [config.input_size]
    features = getattr(config, "num_time_features", 0) + getattr(config, "num_dynamic_real_features", 0)
    batch = {
        "past_values": torch.randn(count, past, *channels),
        "past_observed_mask": torch.ones(count, past, *channels),
        "past_time_features": torch.randn(count, past, features),
        "future_values": torch.randn(count, future, *channels),
        "future_time_features": torch.randn(count, future, features),
        "freq": torch.zeros(count, dtype=torch.long),
    }
    batch["target_values"] = batch["future_values"]
    if subject.task == "regression":
        batch["target_values"] = torch.randn(count, config.num_targets)
    elif subject.task.endswith("classification"):
        batch["target_values"] = torch.zeros(count, dtype=torch.long)
    for name, kind in (("static_categorical_features", torch.long), ("static_real_features", torch.float)):
        if width := getattr(config, f"num_{name}", 0):
            batch[name] = torch.zeros(count, width, dtype=kind)
    return subject.only_accepted(batch)
