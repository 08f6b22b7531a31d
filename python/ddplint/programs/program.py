"""What a rank runs, as its observer sees it: something that begins and ends steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Protocol

from torch import nn

from ddplint.explore.protocol import Gap, Progress
from ddplint.observe.draws.variation import Variation
from ddplint.programs.clock import Clock


class Observer(Protocol):
    """The recorder of `check` and `run`, or the auditor of `verify`."""

    variation: Variation
    is_exploring: bool
    """It looks for ways to fail, and does not replay one."""

    @property
    def operations(self) -> int:
        """How many operators have run; 0 if they are not counted."""

    @property
    def collectives(self) -> int:
        """How many the rank has issued; 0 if they are not counted."""

    @property
    def has_hollow_weights(self) -> bool: ...

    def note(self, gap: Gap) -> None: ...

    def discount(self, operations: int, samples: int) -> None:
        """So many of them only loaded so many samples, and were no part of the step."""

    def begin_training(self) -> None:
        """Returns when the first step has begun."""

    def end_step(self, error: BaseException | None = None, all_gradients: bool = True) -> None:
        """Returns when the next step has begun. Without `all_gradients`, optimizers took what was wanted."""

    def trains(self, optimizer: Any) -> bool:
        """Whether it holds a parameter that is being watched."""


class Program(ABC):
    """The observer makes the calls about wrappers, forwards, backwards and updates."""

    noun: str
    """For messages."""
    has_own_steps: bool
    """Its steps end where it says, on every rank alike. Otherwise their ends are found from its calls."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.clock = Clock(observer.variation)
        self.is_training = False
        self.forward_depth = 0
        self.backwards = 0
        """In this step."""

    def start(self) -> None:  # noqa: B027 (a job needs none of these)
        """What follows is training, if it was not already."""

    def on_wrap(self, model: nn.Module) -> None:  # noqa: B027
        pass

    def before_forward(self) -> None:  # noqa: B027
        """A model without DDP is about to be called, with gradients on."""

    def on_arming(self) -> None:  # noqa: B027
        """A reducer expects a backward."""

    def after_backward(self) -> None:
        self.backwards += 1

    def after_update(self, optimizer: Any) -> None:  # noqa: B027
        pass

    def after_shadowing(self) -> None:  # noqa: B027
        """At the end of a `Join`, the rank has answered one more step of the others'."""

    def is_in_training_loop(self) -> bool:
        """False where that cannot be told."""
        return False

    def note_uneven_loops(self) -> None:  # noqa: B027
        """Some loop has another length on another rank."""

    @abstractmethod
    def begin_step(self, skipped: int) -> None:
        """Jump its counters ahead by that many ticks."""

    @abstractmethod
    def seed_for(self, sample: int) -> int:
        """For `reseed`. Sample 0 is the natural run."""

    @abstractmethod
    def reseed(self, seed: int) -> None: ...

    @abstractmethod
    def end_step(self) -> Progress: ...

    def state(self) -> Any:
        """What its own variables leave to the next step, as far as that can be told."""
        return None

    def can_undo(self, own_generators: set[int]) -> bool:
        return False

    def undo(self) -> None:
        raise NotImplementedError
