"""A reward for `trl grpo` that needs no model."""


def by_length(completions: list[str], **_: object) -> list[float]:
    return [float(len(each)) for each in completions]
