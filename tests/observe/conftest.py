import pytest
import torch

from ddplint.observe.draws.variation import Variation
from ddplint.observe.values.dispatch_mode import ValueMode
from ddplint.observe.values.hollow import Hollow


@pytest.fixture
def mode():
    """Active for the length of the test, with torch's generator seeded."""
    with torch.random.fork_rng(devices=[]), ValueMode(Hollow(enabled=True), Variation(print)) as active:
        torch.default_generator.manual_seed(0)
        yield active
