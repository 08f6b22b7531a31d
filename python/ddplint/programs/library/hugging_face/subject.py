"""The model that inputs are made for."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ddplint.job_error import JobError

Batch = dict[str, Any]
Maker = Callable[[], Batch]
"""Draws new values each time, in shapes that stay."""
Outcome = TypeVar("Outcome")
CANNOT_MAKE = "ddplint cannot make up"


@dataclass
class Subject:
    model: Any
    task: str
    count: int
    length: int

    @property
    def config(self) -> Any:
        return self.model.config

    @functools.cached_property
    def accepted(self) -> dict[str, inspect.Parameter]:
        """The arguments that forward names."""
        parameters = inspect.signature(self.model.forward).parameters
        return {name: each for name, each in parameters.items() if each.kind is not each.VAR_KEYWORD}

    @functools.cached_property
    def _parameter_names(self) -> str:
        return " ".join(name for name, _ in self.model.named_parameters())

    def has_parameter(self, pattern: str) -> bool:
        return re.search(pattern, self._parameter_names) is not None

    def first_accepted(self, *names: str) -> str | None:
        return next((name for name in names if name in self.accepted), None)

    def only_accepted(self, batch: Batch) -> Batch:
        return {name: value for name, value in batch.items() if name in self.accepted}

    def first_that_fits(
        self, name: str, candidates: Iterable[Callable[[], Maker]], trial: Callable[[Batch], Outcome]
    ) -> tuple[Maker, Outcome]:
        """A configuration does not say how an input is laid out, so the model is asked."""
        errors = []
        self.model.eval()  # Leaves running statistics alone.
        for candidate in candidates:
            try:
                maker = candidate()
            except Exception:  # This model has no processor, or it needs a package that is not there.
                continue
            try:
                with torch.no_grad():
                    return maker, trial(maker())
            except (ImportError, JobError):
                raise
            except Exception as error:
                errors.append(f"{type(error).__name__}: {error}".strip().splitlines()[0])
        raise cannot_make(name, "".join(f"\none attempt raised {error}" for error in dict.fromkeys(errors)))


def cannot_make(name: str, detail: str = "") -> JobError:
    return JobError(f"{CANNOT_MAKE} `{name}` for this model; write a job function{detail}")


def noise_like(template: Batch) -> Maker:
    """Redraws the signals, and keeps the masks and sizes that go with them."""

    def is_signal(value: Any) -> bool:
        return torch.is_tensor(value) and value.is_floating_point()

    shapes = {
        name: value.shape for name, value in template.items() if "mask" not in name and is_signal(value)
    }
    return lambda: template | {name: torch.randn(shape) for name, shape in shapes.items()}
